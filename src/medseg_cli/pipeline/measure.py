"""`medseg measure`: evaluate measurement definitions on every case of a directory."""

from collections.abc import Iterable
from functools import partial

from medseg_cli.core.annotation import Annotation, Template
from medseg_cli.io.loaded_cases import LoadedCase
from medseg_cli.measurements.definitions import Definitions
from medseg_cli.measurements.evaluation import evaluate_definitions, list_names
from medseg_cli.pipeline.dataset import Dataset
from medseg_cli.pipeline.workers import Workers
from medseg_cli.reporting.measured import MeasuredCase, format_measurements


def measure_dataset(dataset: Dataset, definitions: Definitions, workers: Workers) -> str:
    """Return the table as CSV. Raises if a structure or landmark of `definitions` occurs in no case."""
    values = dataset.map_cases(partial(_measure_case, definitions), workers)
    if values:
        definitions.check_names(name for _, names in values.values() for name in names)
    cases = {case_id: case for case_id, (case, _) in values.items()}
    return format_measurements(definitions.dimensions, dataset.summaries.values(), cases)


def check_template_names(definitions: Definitions, templates: Iterable[Template]) -> None:
    """Raise if `definitions` need a structure or landmark that no template has."""
    annotations = (Annotation(template.labels, template.landmarks) for template in templates)
    definitions.check_names(name for annotation in annotations for name in list_names(annotation))


def _measure_case(definitions: Definitions, case: LoadedCase) -> tuple[MeasuredCase, frozenset[tuple[str, str]]]:
    measurements = evaluate_definitions(definitions, case.annotation, case.grid, case.truncated_names)
    return MeasuredCase.from_measurements(measurements, case.grid), list_names(case.annotation)
