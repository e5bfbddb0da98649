"""The input of the export writers."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from medseg_cli.core.annotation import Annotation, LabelMap
from medseg_cli.core.image import Image
from medseg_cli.core.label_layers import replace_ids
from medseg_cli.io.cases import Source
from medseg_cli.io.formats import dicom, raster, volumes
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.measurements.definitions import Definitions

type CaseLoader = Callable[[], Iterator[ExportCase]]  # each call streams all cases again
type AlgorithmType = Literal["AUTOMATIC", "SEMIAUTOMATIC", "MANUAL"]


@dataclass(frozen=True)
class ExportOptions:
    definitions: Definitions | None = None
    modality: str | None = None  # "ct" or "other", in place of what the images state


@dataclass(frozen=True, eq=False)
class ExportCase:
    """A case's current annotation. The image is loaded only by the formats that need it."""

    geometry: ImageGeometry
    annotation: Annotation
    load_image: Callable[[], Image]
    source: Source | None = None
    image_name: str = ""  # the file name by which a data set refers to the image
    algorithm_types: Mapping[tuple[str, ...], AlgorithmType] = field(default_factory=dict)  # by a part's kind and name
    truncated_names: Collection[str] = ()
    options: ExportOptions = ExportOptions()

    @property
    def case_id(self) -> str:
        return self.geometry.stem

    @property
    def image_side(self) -> str:
        return self.source.image_side if self.source else ""

    @property
    def is_dicom(self) -> bool:
        """It reads the input file only if its suffix is unknown."""
        if not self.source or self.source.files[0].name.lower().endswith((*raster.SUFFIXES, *volumes.SUFFIXES)):
            return False
        return dicom.is_dicom(self.source.files[0])

    @property
    def labels(self) -> LabelMap:
        """For formats whose `required_part` is the labels."""
        assert self.annotation.labels
        return self.annotation.labels


def assign_dataset_ids(cases: Iterable[ExportCase]) -> dict[str, int]:
    return resolve_id_conflicts(
        {item for case in cases if case.annotation.labels for item in case.annotation.labels.names.items()}
    )


def resolve_id_conflicts(named_ids: Collection[tuple[int, str]]) -> dict[str, int]:
    """Return one id per structure name. Ids are kept, unless corrections gave one id to different names."""
    unused_id = max((label for label, _ in named_ids), default=0) + 1
    ids: dict[str, int] = {}
    for label, name in sorted(named_ids):
        if name not in ids:
            ids[name] = max(unused_id, *(value + 1 for value in ids.values())) if label in ids.values() else label
    return ids


def renumber_labels(labels: LabelMap, ids_by_name: Mapping[str, int]) -> LabelMap:
    """Give each structure the id that `ids_by_name` has for it. The others become background."""
    new_ids = {label: ids_by_name.get(name, 0) for label, name in labels.names.items()}
    if all(old_id == new_id for old_id, new_id in new_ids.items()):
        return labels
    ids, *layers = (replace_ids(array, new_ids) for array in (labels.ids, *labels.overlap_layers))
    return LabelMap(ids, {label: name for name, label in ids_by_name.items()}, tuple(layers))
