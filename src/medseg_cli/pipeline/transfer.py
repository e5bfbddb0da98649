"""The `transfer` pipeline: fit or load the model, then predict each case."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from medseg_cli.core.annotation import Template
from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.core.image import Image
from medseg_cli.core.review import CaseSummary
from medseg_cli.core.settings import Settings
from medseg_cli.core.settings.load import update_settings
from medseg_cli.exports.registry import check_formats
from medseg_cli.io.cases import Source
from medseg_cli.measurements.definitions import Definitions
from medseg_cli.methods.bilateral import IMAGE_SIDES
from medseg_cli.methods.protocol import Predictor, Priors
from medseg_cli.methods.registry import get_method
from medseg_cli.mrf.grid import check_optimiser
from medseg_cli.pipeline.annotate import PredictionJob, annotate_cases
from medseg_cli.pipeline.fitting import MODEL_FILE, fit_or_load_model, load_model
from medseg_cli.pipeline.guides import Guide
from medseg_cli.pipeline.measure import check_template_names
from medseg_cli.pipeline.stage_files import load_backward_flows, load_dense_features
from medseg_cli.pipeline.templates import AtlasInputs
from medseg_cli.pipeline.workers import Workers
from medseg_cli.results.records import RunRecord, get_relative_path
from medseg_cli.results.store import ResultStore
from medseg_cli.thesis.feature_flow import check_same_ndim

_COMMAND = "medseg transfer"


def transfer_annotations(
    atlas: AtlasInputs,
    sources: Sequence[Source],
    output_directory: Path,
    *,
    settings: Settings,
    guide: Guide | None = None,
    exports: Collection[str] = (),
    bilateral: bool = False,
    definitions: Definitions | None = None,
    arguments: Sequence[str] = (),
    workers: Workers,
) -> list[CaseSummary]:
    """Return the summaries of `sources`. `arguments` repeat the command, and are recorded for the review page."""
    check_optimiser(settings.transfer.optimiser)
    if bilateral and settings.pose.mirror == "auto":
        settings = update_settings(settings, {"pose.mirror": "allow"})
    method, store = get_method(settings), ResultStore(output_directory)
    fitted = load_model(atlas.model_path, method) if atlas.model_path else None
    templates = fitted.templates if fitted else atlas.load_templates(sources)
    ndim = templates[0].image.grid.ndim
    check_formats(exports, ndim)
    _check_review_parts(settings.transfer.review_parts, templates)
    if definitions:
        check_template_names(definitions, templates)
    guide = guide and guide.pair_with_templates(templates)
    sources = store.register_sources(_split_sources(sources, ndim) if bilateral else sources, _COMMAND)
    if not fitted:
        earlier_sources = store.list_predicted_sources({source.stem for source in sources})
        fitted = fit_or_load_model(method, templates, [*sources, *earlier_sources], store.directory, workers)
    job = PredictionJob(
        store,
        method.create_predictor(fitted.model),
        method.prediction_settings,
        fitted.model_digest,
        fitted.atlas_digest,
        partial(_load_priors, ndim, method.prediction_settings),
        guide,
        {template.image.digest for template in templates},
        any(template.labels and template.labels.overlap_layers for template in templates),
        fitted.decoded_images,
    )
    model_path = get_relative_path(atlas.model_path, store.directory) if atlas.model_path else Path(MODEL_FILE)
    names = {label: name for template in templates if template.labels for label, name in template.labels.names.items()}
    run = RunRecord(
        _COMMAND,
        settings,
        tuple(exports),
        arguments=tuple(map(os.fsencode, arguments)),
        model_path=model_path,
        atlas_names=names,
    )
    if definitions:
        store.save_definitions(definitions)
    return annotate_cases(job, sources, run, workers)


def load_predictor(store: ResultStore) -> Predictor:
    """Return the predictor of the latest `transfer`. A bilateral case also needs `restrict_to_side`."""
    run = store.run
    method = get_method(run.settings)
    if run.command != _COMMAND or method.model_kind is None:
        raise InputError(f"{store.directory}: has no saved model; run `medseg transfer` with the default preset")
    return method.create_predictor(load_model(store.directory / (run.model_path or MODEL_FILE), method).model)


def _split_sources(sources: Sequence[Source], template_ndim: int) -> list[Source]:
    if template_ndim != 2:
        raise UsageError("--bilateral needs 2D images; crop each side of a volume into a separate file")
    return [
        replace(source, stem=f"{source.stem}_{side}", image_side=side) for source in sources for side in IMAGE_SIDES
    ]


def _check_review_parts(selected_names: Sequence[str], templates: Sequence[Template]) -> None:
    names = [name for template in templates if template.labels for name in template.labels.names.values()]
    names += [name for template in templates if template.landmarks for name in template.landmarks.names]
    if unknown_names := [name for name in selected_names if name not in names]:
        choices = ", ".join(list(dict.fromkeys(names))[:20])
        raise UsageError(
            f"transfer.review_parts: the atlas has no part {unknown_names[0]!r}; its parts include {choices}"
        )


def _load_priors(template_ndim: int, settings: Settings, source: Source, image: Image) -> Priors:
    check_same_ndim(image.grid.ndim, template_ndim)
    if settings.preset != "thesis":  # stage files hold only the published method's intermediate results
        return Priors()
    return Priors(dense_features=load_dense_features(source, image, settings), flows=load_backward_flows(source))
