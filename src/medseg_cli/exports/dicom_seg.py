"""A binary DICOM Segmentation. It references the source instances, and so copies their patient and study tags."""

import hashlib
import re

import highdicom
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code

from medseg_cli import __version__
from medseg_cli.core.annotation import LabelMap
from medseg_cli.core.errors import InputError
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.exports import dicom_object
from medseg_cli.exports.case import ExportCase, renumber_labels
from medseg_cli.exports.dicom_source import SourceFrames
from medseg_cli.exports.registry import Files
from medseg_cli.io.formats import raster

_SERIES_NUMBER = 300
_ANATOMICAL_STRUCTURE = Code("91723000", "SCT", "Anatomical Structure")


def encode_case(case: ExportCase) -> Files:
    assert case.source
    names = {label: case.labels.names[label] for label in sorted(case.labels.present_ids)}
    if not names:
        raise InputError(f"{case.source.path}: every structure is empty, so there is no segment to export")
    with wrap_read_errors(case.source.path, "the source of a DICOM SEG"):
        frames = dicom_object.read_referenced_frames(case, "DICOM SEG")
        if len(frames.datasets) > 1 and not frames.geometry:
            raise InputError(
                f"{case.source.path}: states no pixel spacing or no frame spacing, which the SEG of a volume needs; "
                "use slicer"
            )
        labels = renumber_labels(case.labels, {name: number for number, name in enumerate(names.values(), 1)})
        pixels = _build_pixel_array(labels, len(names), frames)
        segments = [(label, name, case.algorithm_types["structure", name]) for label, name in names.items()]
        proxies = dicom_object.build_proxies(frames)
        segmentation = highdicom.seg.Segmentation(
            source_images=proxies,
            pixel_array=pixels,
            segmentation_type="BINARY",
            segment_descriptions=[_describe_segment(number, *segment) for number, segment in enumerate(segments, 1)],
            series_number=_SERIES_NUMBER,
            content_label="MEDSEG",
            **dicom_object.describe_instance(
                case, frames, "segmentation", (segments, hashlib.sha256(pixels.data).hexdigest())
            ),
        )
        if not frames.geometry:
            segmentation.PatientOrientation = _get_patient_orientation(frames.datasets[0])
        return {f"{case.case_id}.dcm": dicom_object.encode_object(segmentation, frames, proxies)}


def _build_pixel_array(labels: LabelMap, segment_count: int, frames: SourceFrames) -> np.ndarray:
    """Return segment numbers of shape (frames, rows, columns), or for overlaps one mask each on a fourth axis."""
    if not labels.overlap_layers:
        return frames.select_slices(labels.ids).astype(np.uint8 if segment_count < 256 else np.uint16)
    return np.stack([frames.select_slices(labels.get_mask(number)) for number in range(1, segment_count + 1)], axis=-1)


def _get_patient_orientation(source: Dataset) -> list[str] | None:
    """The attribute is type 2C without a plane (PS3.3 C.7.6.1), so it is empty if the source's is invalid."""
    directions = list(source.get("PatientOrientation") or ())
    is_valid = len(set(directions)) == 2 and all(re.fullmatch("[APRLHF]{1,3}", value) for value in directions)
    return directions if is_valid and source["PatientOrientation"].VM == 2 else None


def _describe_segment(number: int, label: int, name: str, algorithm_type: str) -> highdicom.seg.SegmentDescription:
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=dicom_object.format_long_string(name),
        segmented_property_category=_ANATOMICAL_STRUCTURE,
        segmented_property_type=_ANATOMICAL_STRUCTURE,
        algorithm_type=algorithm_type,
        algorithm_identification=None
        if algorithm_type == "MANUAL"
        else highdicom.AlgorithmIdentificationSequence("medseg", dicom_object.ALGORITHM_FAMILY, __version__),
        display_color=highdicom.color.CIELabColor.from_rgb(*raster.get_palette_colour(label)),
    )
    if description.SegmentLabel != name:
        description.SegmentDescription = name
    return description
