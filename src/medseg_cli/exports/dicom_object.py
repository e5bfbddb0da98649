"""What a DICOM SEG and a DICOM SR share: the source's patient and study, references to its frames, and UIDs.

highdicom accepts only conformant sources of some storage classes. It therefore receives one Secondary Capture proxy per
frame, and `encode_object` redirects the references from the proxies to the source.
"""

import io
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydicom import Dataset, config
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds, validate_value

from medseg_cli import __version__
from medseg_cli.core.errors import InputError
from medseg_cli.exports.case import ExportCase
from medseg_cli.exports.dicom_source import SourceFrames, read_source_frames

ALGORITHM_FAMILY = Code("123110", "DCM", "Artificial Intelligence")
_MAX_LONG_STRING_BYTES = 64
_REQUIRED_UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_TYPE_2_KEYWORDS = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_OPTIONAL_KEYWORDS = (
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence", "IssuerOfAccessionNumberSequence"),
    *("StudyDescription", "PatientAge", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
)
_FRAME_LEVEL_SEQUENCES = ("PerFrameFunctionalGroupsSequence", "ContentSequence")

warnings.filterwarnings("ignore", module=r"highdicom\.")  # they concern copied attributes, and quote patient names


def read_referenced_frames(case: ExportCase, object_name: str) -> SourceFrames:
    assert case.source
    if not case.is_dicom:
        raise InputError(f"{case.source.path}: is not DICOM, so a {object_name} cannot reference it; use slicer")
    frames = read_source_frames(case.source, case.geometry.volume_grid.shape[0])
    for keyword in _REQUIRED_UIDS:
        if not all(dataset.get(keyword) for dataset in frames.datasets):
            raise InputError(
                f"{case.source.path}: has no {keyword}, by which a {object_name} references it; "
                "export the image with its UIDs"
            )
    return frames


def build_proxies(frames: SourceFrames) -> list[Dataset]:
    source, geometry = frames.datasets[0], frames.geometry
    shared = _copy_patient_and_study(source)
    shared.SOPClassUID, shared.Modality = SecondaryCaptureImageStorage, "OT"
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "Rows", "Columns"):
        shared.add(source[keyword])
    if geometry:
        shared.FrameOfReferenceUID = get_frame_of_reference(frames) or derive_uid("frame", source.SeriesInstanceUID)
        shared.ImageOrientationPatient = list(map(format_number_as_ds, geometry.orientation))
        shared.PixelSpacing = list(map(format_number_as_ds, geometry.pixel_spacing))
        shared.SliceThickness = format_number_as_ds(geometry.slice_thickness)
        shared.SpacingBetweenSlices = format_number_as_ds(geometry.slice_spacing)
    proxies = [Dataset(dict(shared.items())) for _ in frames.datasets]
    for index, proxy in enumerate(proxies):
        proxy.SOPInstanceUID = generate_uid()
        if geometry:
            proxy.ImagePositionPatient = list(map(format_number_as_ds, geometry.positions[index].tolist()))
    return proxies


def get_frame_of_reference(frames: SourceFrames) -> str | None:
    """Return the source's Frame of Reference UID, if `frames.geometry` is in it."""
    is_stated = frames.geometry and frames.geometry.is_stated
    return (is_stated and frames.datasets[0].get("FrameOfReferenceUID")) or None


def derive_uid(*values: object) -> str:
    return generate_uid(entropy_srcs=[repr(values)])


def describe_instance(case: ExportCase, frames: SourceFrames, title: str, content: object) -> dict[str, Any]:
    """Return arguments of `highdicom.SOPClass`.

    The UIDs depend on `content`, so that a PACS recognises a repeated export and accepts a corrected one.
    """
    key = (title, [str(dataset.SOPInstanceUID) for dataset in frames.datasets], case.image_side, content)
    side = f", image {case.image_side}" if case.image_side else ""
    return {
        "series_instance_uid": derive_uid("series", key),
        "sop_instance_uid": derive_uid("instance", key),
        "instance_number": 1,
        "manufacturer": "medseg",
        "manufacturer_model_name": "medseg",
        "software_versions": __version__,
        "device_serial_number": "0",
        "series_description": f"medseg {title}{side} (research use only)",
        "specific_character_set": "ISO_IR 192",
    }


def format_long_string(text: str) -> str:
    """Fit `text` to the value representation LO."""
    return text.replace("\\", "/").encode()[:_MAX_LONG_STRING_BYTES].decode(errors="ignore")


def encode_object(dataset: Dataset, frames: SourceFrames, proxies: list[Dataset]) -> bytes:
    frame_indices = {proxy.SOPInstanceUID: index for index, proxy in enumerate(proxies)}
    _redirect_references(dataset, frames, frame_indices, is_frame_level=False)
    dataset.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def _redirect_references(
    dataset: Dataset, frames: SourceFrames, frame_indices: Mapping[str, int], *, is_frame_level: bool
) -> None:
    """A frame-level reference to a multi-frame file gains a frame number. Other sequences list that file once."""
    for element in (element for element in dataset if element.VR == "SQ"):
        has_frame_numbers = is_frame_level or element.keyword in _FRAME_LEVEL_SEQUENCES
        if frames.is_multi_frame and not has_frame_numbers:
            element.value = [
                item for item in element.value if not frame_indices.get(item.get("ReferencedSOPInstanceUID"))
            ]
        for item in element.value:
            if (index := frame_indices.get(item.get("ReferencedSOPInstanceUID"))) is not None:
                item.ReferencedSOPClassUID = frames.datasets[index].SOPClassUID
                item.ReferencedSOPInstanceUID = frames.datasets[index].SOPInstanceUID
                if frames.is_multi_frame and has_frame_numbers:
                    item.ReferencedFrameNumber = index + 1
            _redirect_references(item, frames, frame_indices, is_frame_level=has_frame_numbers)


def _copy_patient_and_study(source: Dataset) -> Dataset:
    """An invalid date, time, age or sex is left empty. Identifiers are copied as they are, so that a PACS matches."""
    copy = Dataset()
    for keyword in _TYPE_2_KEYWORDS:
        setattr(copy, keyword, None)
    for keyword in (*_TYPE_2_KEYWORDS, *_OPTIONAL_KEYWORDS):
        with suppress(ValueError, TypeError):
            if source.get(keyword):
                setattr(copy, keyword, _normalize_value(source[keyword].VR, source[keyword].value))
    if copy.PatientSex not in ("M", "F", "O"):
        copy.PatientSex = {"MALE": "M", "FEMALE": "F", "M": "M", "F": "F"}.get(str(copy.PatientSex).upper())
    has_method = "DeidentificationMethod" in copy or "DeidentificationMethodCodeSequence" in copy
    if has_method and source.get("PatientIdentityRemoved") == "YES":
        copy.PatientIdentityRemoved = "YES"
    return copy


def _normalize_value(representation: str, value: Any) -> Any:
    """Text is decoded, to be encoded again as UTF-8. Raise ValueError for an invalid date, time or age."""
    match representation:
        case "DA":
            return str(DA(re.sub(r"[-./]", "", str(value))))
        case "TM":
            return str(TM(str(value).replace(":", "")))
        case "AS":
            validate_value("AS", value, config.RAISE)
        case "PN":
            return str(value)
        case "SQ":
            for item in value:
                item.decode()
    return value
