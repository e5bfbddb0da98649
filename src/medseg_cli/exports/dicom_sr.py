"""A DICOM measurement report (TID 1500), with one group per landmark, structure and defined measurement."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.coding import Code

from medseg_cli import __version__
from medseg_cli.core.calibration import get_calibration
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.exports import dicom_object
from medseg_cli.exports.case import ExportCase
from medseg_cli.exports.dicom_source import SourceFrames
from medseg_cli.exports.registry import Files
from medseg_cli.measurements.evaluation import evaluate_definitions
from medseg_cli.measurements.regions import measure_regions

_SERIES_NUMBER = 301
_SCHEME = "99MEDSEG"
_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
_COMMENT = Code("121106", "DCM", "Comment")
_DEVICE = sr.CodedConcept("121007", "DCM", "Device")
_SIZES = {2: Code("42798000", "SCT", "Area"), 3: Code("118565006", "SCT", "Volume")}
_METHOD_MEANINGS = {
    "detector": "At the detector, not corrected for magnification",
    "support": "At the patient support, partly corrected for magnification",
    "unknown": "By the stored spacing, with unknown magnification",
    "none": "In pixels, without calibration",
}


@dataclass(frozen=True)
class _Finding:
    """A measurement group. It has a `point`, a `value`, or a `comment` that says why it has neither."""

    kind: str
    name: str
    point: tuple[float, ...] = ()  # array indices
    value: float | None = None
    dimension: tuple[int, int] = (0, 0)  # the exponents of length and angle
    comment: str = ""


def encode_case(case: ExportCase) -> Files:
    assert case.source
    grid = case.geometry.grid
    if not (findings := list(_list_findings(case, grid))):
        raise InputError(f"{case.source.path}: has no landmark, structure or measurement to report")
    with wrap_read_errors(case.source.path, "the source of a DICOM SR"):
        frames = dicom_object.read_referenced_frames(case, "DICOM SR")
        proxies = dicom_object.build_proxies(frames)
        device = sr.DeviceObserverIdentifyingAttributes(dicom_object.derive_uid("medseg"), name="medseg")
        report = sr.MeasurementReport(
            sr.ObservationContext(observer_device_context=sr.ObserverContext(_DEVICE, device)),
            _PROCEDURE,
            [_build_group(finding, case, grid, frames, proxies) for finding in findings],
        )
        content = findings, get_calibration(grid), sorted(case.algorithm_types.items())
        document = sr.Comprehensive3DSR if grid.ndim == 3 else sr.ComprehensiveSR
        dataset = document(
            evidence=proxies,
            content=report,
            series_number=_SERIES_NUMBER,
            is_complete=True,
            coding_schemes=[CodingSchemeIdentificationItem(_SCHEME, name="medseg")],
            **dicom_object.describe_instance(case, frames, "measurements", content),
        )
        return {f"{case.case_id}.sr.dcm": dicom_object.encode_object(dataset, frames, proxies)}


def _list_findings(case: ExportCase, grid: Grid) -> Iterator[_Finding]:
    if landmarks := case.annotation.landmarks:
        for name, point in zip(landmarks.names, landmarks.points, strict=True):
            if name in case.truncated_names or not np.isfinite(point).all():
                yield _Finding("landmark", name, comment=f"{name} is not visible in the image")
            else:
                yield _Finding("landmark", name, tuple(point.tolist()))
    for region in measure_regions(case.labels, grid, {}) if case.annotation.labels else ():
        if region.name in case.truncated_names:
            yield _Finding("structure", region.name, comment=f"{region.name} is truncated by the image border")
        elif region.size:
            yield _Finding("structure", region.name, value=region.size, dimension=(grid.ndim, 0))
    if definitions := case.options.definitions:
        for name, item in evaluate_definitions(definitions, case.annotation, grid, case.truncated_names).items():
            yield _Finding("measurement", name, (), item.value, definitions.dimensions[name], item.reason)


def _build_group(finding: _Finding, case: ExportCase, grid: Grid, frames: SourceFrames, proxies: list[Dataset]) -> Any:
    source_uid = str(frames.datasets[0].SOPInstanceUID)
    tracking_uid = dicom_object.derive_uid(source_uid, case.image_side, finding.kind, finding.name)
    tracking = sr.TrackingIdentifier(tracking_uid, finding.name)
    is_manual = case.algorithm_types.get((finding.kind, finding.name)) == "MANUAL"
    algorithm = None if is_manual else sr.AlgorithmIdentification("medseg", __version__)
    if finding.point:
        region = _build_point(np.array(finding.point), frames, proxies)
        return sr.PlanarROIMeasurementsAndQualitativeEvaluations(tracking, region, algorithm_id=algorithm)
    group = sr.MeasurementsAndQualitativeEvaluations(
        tracking,
        algorithm_id=algorithm,
        measurements=None if finding.value is None else [_build_measurement(finding, finding.value, grid)],
        source_images=[sr.SourceImageForMeasurementGroup.from_source_image(proxies[len(proxies) // 2])],
    )
    if finding.comment:
        group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, finding.comment, "CONTAINS"))
    return group


def _build_point(point: np.ndarray, frames: SourceFrames, proxies: list[Dataset]) -> sr.ImageRegion | sr.ImageRegion3D:
    """Without a frame of reference, a point lies on the nearest frame, whose first pixel's centre is (0.5, 0.5)."""
    if len(point) == 3 and (frame_of_reference := dicom_object.get_frame_of_reference(frames)):
        return sr.ImageRegion3D("POINT", frames.convert_to_lps(point)[None], frame_of_reference)
    index = np.abs(frames.slice_coordinates - point[0]).argmin() if len(point) == 3 else 0
    return sr.ImageRegion("POINT", point[None, :-3:-1] + 0.5, sr.SourceImageForRegion.from_source_image(proxies[index]))


def _build_measurement(finding: _Finding, value: float, grid: Grid) -> sr.Measurement:
    name, calibration = dicom_object.format_long_string(finding.name), get_calibration(grid)
    meaning = _METHOD_MEANINGS.get(calibration, f"Calibration: {calibration}")
    return sr.Measurement(
        _SIZES[grid.ndim] if finding.kind == "structure" else Code(name, _SCHEME, name),
        float(value),
        _build_unit(*finding.dimension, grid),
        method=Code(calibration, _SCHEME, meaning) if finding.dimension[0] else None,
    )


def _build_unit(length_exponent: int, angle_exponent: int, grid: Grid) -> Code:
    """UCUM has no pixel, so it is an annotation in braces, which must enclose its exponent."""
    length, angle = ("" if exponent == 1 else exponent for exponent in (length_exponent, angle_exponent))
    factors = [f"mm{length}" if grid.spacing_source else f"{{pixels{length}}}"] if length_exponent else []
    factors += [f"deg{angle}"] if angle_exponent else []
    return Code(".".join(factors) or "1", "UCUM", ".".join(factors).replace("{", "").replace("}", "") or "no units")
