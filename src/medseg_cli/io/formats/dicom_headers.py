"""The attributes of a DICOM file that classify it and locate its frames. Section numbers refer to PS3.3."""

import functools
import itertools
import logging
import math
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from medseg_cli.core.limits import check_shape
from medseg_cli.core.patient import Laterality
from medseg_cli.io.formats.header import CORRUPT_HEADER

Vector = tuple[float, ...]

_DETECTOR_KEYWORDS = ("ImagerPixelSpacing", "NominalScannedPixelSpacing", "ImagePlanePixelSpacing")
_SOURCE_DISTANCES = (("DistanceSourceToDetector", "DistanceSourceToPatient"), ("RTImageSID", "RadiationMachineSAD"))
_SUPPORT_MODALITIES = ("DX", "MG", "IO", "PX")  # their Distance Source to Patient ends at the support (C.8.11.5)
_SPACING_TOLERANCE = 0.005  # relative; two attributes may round one spacing differently
_MAX_MAGNIFICATION = 5  # a larger ratio comes from distances in different units or from another origin
_PROJECTION_MODALITIES = {"CR", "DX", "MG", "IO", "PX", "RF", "RG", "XA", "RTIMAGE"}
_RADIOGRAPH_CLASS = re.compile(r"1\.2\.840\.10008\.5\.1\.4\.1\.1\.1(\.|$)")  # CR, DX, mammography, intra-oral
# Storage classes without anatomy (PS3.4 B.5): DICOMDIR, spectroscopy, waveforms, presentation states, raw data and
# segmentations, reports, documents, and the radiotherapy objects other than RT Image.
_NON_IMAGE_CLASS = re.compile(
    r"1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(4\.2|9|11|66|88|104|481\.(?!(1|23|24)$)\d+))(\.|$)"
)
_LATERALITIES: dict[str, Laterality] = {"L": "left", "R": "right"}
_TIME_ATTRIBUTES = ("FrameTime", "FrameTimeVector", "TimeSliceVector", "TimeSlotVector", "PhaseVector")

logging.getLogger("pydicom").propagate = False
warnings.filterwarnings("ignore", module=r"pydicom\.")  # they concern non-conformant attributes that are not used


@dataclass(frozen=True)
class DicomHeader:
    """Vectors are in LPS. Spacings are in millimetres, or relative if `spacing_source` is None."""

    is_image: bool
    is_projection: bool = False
    is_time_series: bool = False
    series_uid: str = ""
    series_number: str = ""
    shape: tuple[int, int, int] = (0, 0, 0)  # frames, rows, columns
    spacing: Vector = (1.0, 1.0)  # between rows, between columns
    spacing_source: str | None = None
    orientations: tuple[Vector | None, ...] = ()  # per frame: row and column direction cosines
    positions: tuple[Vector | None, ...] = ()  # per frame
    frame_spacing: float | None = None
    slice_thickness: float | None = None
    magnification: tuple[float, str] | None = None  # of a `spacing` at the detector, and its source attribute
    is_biped: bool = True  # the patient axes of a quadruped have other meanings (C.7.6.2.1.1)
    patient_axes: str = ""  # Patient Orientation, as in `PatientOrientation.axes`
    laterality: Laterality = ""


def read_dicom_header(path: Path) -> DicomHeader:
    """The result is cached, since case discovery and reading both need it."""
    status = path.stat()
    return _parse_header(path.absolute(), (status.st_ino, status.st_ctime_ns, status.st_size))


@contextmanager
def translate_parser_errors() -> Iterator[None]:
    """Convert pydicom's exceptions to ValueError. It parses each element on first access, not only in `dcmread`."""
    from pydicom.errors import BytesLengthException, InvalidDicomError

    try:
        yield
    except (
        BytesLengthException,
        InvalidDicomError,
        EOFError,
        OSError,
        NotImplementedError,
        struct.error,
        zlib.error,
    ) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(CORRUPT_HEADER) from None


def read_dataset(path: Path, *, include_pixels: bool) -> Any:
    """Read a file with or without preamble and file meta information."""
    import pydicom

    with path.open("rb") as file, translate_parser_errors():
        dataset = pydicom.dcmread(file, stop_before_pixels=not include_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if is_little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


def get_functional_group(dataset: Any, keyword: str, frame_index: int) -> Any:
    """Return a frame's item of the functional group `keyword` (C.7.6.16), or `dataset` if there is none."""
    for sequence, index in (("PerFrameFunctionalGroupsSequence", frame_index), ("SharedFunctionalGroupsSequence", 0)):
        if sequence in dataset and len(items := dataset.get(sequence)) > index and (group := items[index].get(keyword)):
            return group[0]
    return dataset


def parse_numbers(dataset: Any, keyword: str, count: int) -> Vector | None:
    """Return an attribute's values, or None unless it consists of `count` finite numbers."""
    if keyword not in dataset:
        return None
    try:
        value = dataset.get(keyword)
        numbers = tuple(map(float, value if count > 1 and not isinstance(value, str) else [value]))
    except TypeError, ValueError:
        return None
    return numbers if len(numbers) == count and all(map(math.isfinite, numbers)) else None


@functools.lru_cache(maxsize=8192)
def _parse_header(path: Path, file_version: tuple[int, int, int]) -> DicomHeader:
    dataset = read_dataset(path, include_pixels=False)
    with translate_parser_errors():
        return _build_header(dataset)


def _build_header(dataset: Any) -> DicomHeader:
    sop_class = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    modality = dataset.get("Modality")
    if _NON_IMAGE_CLASS.match(sop_class or "") or modality in ("SEG", "RTDOSE"):
        return DicomHeader(is_image=False)
    if not (dataset.get("Rows") and dataset.get("Columns")):
        if sop_class and modality and "Image" not in sop_class.name:  # a private or recent non-image class
            return DicomHeader(is_image=False)
        raise ValueError(CORRUPT_HEADER)
    shape = (max(1, int(dataset.get("NumberOfFrames") or 1)), dataset.Rows, dataset.Columns)
    check_shape(shape)
    measures = get_functional_group(dataset, "PixelMeasuresSequence", 0)
    frame_indices = range(shape[0] if "PerFrameFunctionalGroupsSequence" in dataset else 1)
    spacing, spacing_source = _parse_spacing(dataset, measures)
    (frame_spacing,) = parse_numbers(measures, "SpacingBetweenSlices", 1) or (None,)
    (slice_thickness,) = parse_numbers(measures, "SliceThickness", 1) or (None,)
    return DicomHeader(
        is_image=True,
        is_projection=modality in _PROJECTION_MODALITIES or bool(_RADIOGRAPH_CLASS.match(sop_class or "")),
        is_time_series=shape[0] > 1 and any(keyword in dataset for keyword in _TIME_ATTRIBUTES),
        series_uid=str(dataset.get("SeriesInstanceUID", "")),
        series_number=str(dataset.get("SeriesNumber") or ""),
        shape=shape,
        spacing=spacing,
        spacing_source=spacing_source,
        orientations=tuple(
            _parse_plane(dataset, "PlaneOrientationSequence", "ImageOrientationPatient", 6, i) for i in frame_indices
        ),
        positions=tuple(
            _parse_plane(dataset, "PlanePositionSequence", "ImagePositionPatient", 3, i) for i in frame_indices
        ),
        frame_spacing=frame_spacing,
        slice_thickness=slice_thickness,
        magnification=_parse_magnification(dataset) if spacing_source in _DETECTOR_KEYWORDS else None,
        is_biped=dataset.get("AnatomicalOrientationType") != "QUADRUPED",
        patient_axes=_parse_patient_axes(dataset),
        laterality=_parse_laterality(dataset),
    )


def _parse_patient_axes(dataset: Any) -> str:
    """The first value is the direction along a row, and each starts with its principal direction (C.7.6.1.1.1)."""
    values = get_functional_group(dataset, "PatientOrientationInFrameSequence", 0).get("PatientOrientation") or ()
    letters = "" if isinstance(values, str) else "".join(value.strip()[:1].upper() for value in reversed(values))
    axis_count = sum(not set(pair).isdisjoint(letters) for pair in ("LR", "AP", "HF"))
    return letters if len(letters) == axis_count == 2 else ""


def _parse_laterality(dataset: Any) -> Laterality:
    """The image's statement takes precedence over that of its series."""
    frame_laterality = get_functional_group(dataset, "FrameAnatomySequence", 0).get("FrameLaterality")
    value = dataset.get("ImageLaterality") or frame_laterality or dataset.get("Laterality")
    return _LATERALITIES.get(str(value).strip().upper(), "")


def _parse_plane(dataset: Any, group: str, keyword: str, count: int, frame_index: int) -> Vector | None:
    """Nuclear medicine images store the plane in the Detector Information Sequence (C.8.4.11)."""
    values = parse_numbers(get_functional_group(dataset, group, frame_index), keyword, count)
    return values or parse_numbers((dataset.get("DetectorInformationSequence") or [dataset])[0], keyword, count)


def _parse_spacing(dataset: Any, measures: Any) -> tuple[Vector, str | None]:
    """Return the spacing and its source in `core.calibration`, else the Pixel Aspect Ratio (C.7.6.3.1.7) and None.

    Pixel Spacing is calibrated if it has a calibration type or differs from the detector's spacing (10.7.1.1).
    """
    if measures is not dataset and (spacing := _parse_positive(measures, "PixelSpacing", 2)):
        return spacing, "PixelMeasuresSequence"
    properties = get_functional_group(dataset, "FramePixelDataPropertiesSequence", 0)
    detector_spacings = [
        (spacing, keyword)
        for item, keyword in itertools.product((dataset, properties), _DETECTOR_KEYWORDS)
        if (spacing := _parse_positive(item, keyword, 2))
    ]
    if spacing := _parse_positive(dataset, "PixelSpacing", 2):
        if (calibration_type := dataset.get("PixelSpacingCalibrationType")) in ("FIDUCIAL", "GEOMETRY"):
            return spacing, f"PixelSpacing/{calibration_type}"
        for detector_spacing, keyword in detector_spacings:
            if math.dist(spacing, detector_spacing) <= _SPACING_TOLERANCE * math.hypot(*spacing):
                return spacing, keyword
        if detector_spacings:
            return spacing, "PixelSpacing/corrected"
        is_localizer = "LOCALIZER" in (dataset.get("ImageType") or ()) and dataset.get("Modality") == "CT"
        is_cross_section = dataset.get("Modality") in ("CT", "MR", "PT") and not is_localizer
        return spacing, "PixelSpacing/ImagePlane" if is_cross_section else "PixelSpacing"
    if detector_spacings:
        return detector_spacings[0]
    ratio = _parse_positive(dataset, "PixelAspectRatio", 2) or (1.0, 1.0)
    return (ratio[0] / ratio[1], 1.0), None


def _parse_magnification(dataset: Any) -> tuple[float, str] | None:
    """The factor is defined as the ratio of the two source distances (C.8.7.5, C.8.11.5). 1 is a placeholder."""
    keyword = "EstimatedRadiographicMagnificationFactor"
    candidates = [(factor, keyword) for factor in _parse_positive(dataset, keyword, 1)]
    for keywords in _SOURCE_DISTANCES:
        if len(distances := [value for key in keywords for value in _parse_positive(dataset, key, 1)]) == 2:
            suffix = "/support" if dataset.get("Modality") in _SUPPORT_MODALITIES else ""
            candidates.append((distances[0] / distances[1], keywords[1] + suffix))
    return next((candidate for candidate in candidates if 1 < candidate[0] <= _MAX_MAGNIFICATION), None)


def _parse_positive(dataset: Any, keyword: str, count: int) -> Vector:
    """As `parse_numbers`, but empty unless all are positive."""
    numbers = parse_numbers(dataset, keyword, count)
    return numbers if numbers and min(numbers) > 0 else ()
