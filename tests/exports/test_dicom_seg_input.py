"""DICOM SEG as an annotation: medseg's own export, and files that highdicom writes."""

import shutil

import highdicom
import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from medseg_cli.core.annotation import LabelMap
from medseg_cli.core.errors import InputError
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.images import read_image

SHAPE = (5, 9, 11)  # binary frames do not start at byte boundaries


def build_masks(overlap=True):
    masks = np.zeros((*SHAPE, 2), bool)
    masks[1:3, 2:7, 1:6, 0] = masks[2:4, 1:4, 4 if overlap else 6 : 10, 1] = True
    return masks


def write_segmentation(path, image_path, pixels, segmentation_type="BINARY", **options):
    sources = [pydicom.dcmread(file) for file in (image_path.iterdir() if image_path.is_dir() else [image_path])]
    sources.sort(key=lambda source: source.get("ImagePositionPatient", [0, 0])[1])
    for source in sources:
        for keyword in ("PatientID", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate"):
            source.setdefault(keyword)
        source.StudyTime, source.SliceThickness = "", 2
    segments = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Organ, codes.SCT.Bone, "MANUAL")
        for number, name in enumerate(("femur", "tibia"), 1)
    ]
    identity = ("1.2.8", 2, "1.2.9", 1, "test", "test", "1", "1")
    path.parent.mkdir(exist_ok=True)
    highdicom.seg.Segmentation(sources, pixels, segmentation_type, segments, *identity, **options).save_as(path)
    return path


def assert_has_masks(template, masks):
    assert template.labels.names == {1: "femur", 2: "tibia"}
    np.testing.assert_array_equal(np.stack([template.labels.get_mask(label) for label in (1, 2)], -1), masks)


@pytest.fixture
def series(study):
    return study.write_series([0, 2, 4, 6, 8], SHAPE[1:])


@pytest.mark.parametrize(
    ("segmentation_type", "transfer_syntax"),
    [
        ("BINARY", pydicom.uid.ExplicitVRLittleEndian),
        ("FRACTIONAL", pydicom.uid.ExplicitVRLittleEndian),
        ("LABELMAP", pydicom.uid.RLELossless),
    ],
)
def test_each_type_is_read_with_empty_frames_omitted(series, tmp_path, segmentation_type, transfer_syntax):
    masks = build_masks(overlap=segmentation_type != "LABELMAP")
    pixels = masks * 0.6 + np.roll(masks, 1, 2) * 0.3 if segmentation_type == "FRACTIONAL" else masks
    path = write_segmentation(tmp_path / "seg", series, pixels, segmentation_type, transfer_syntax_uid=transfer_syntax)
    assert_has_masks(read_atlas(None, [(series, path)])[0], masks)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_cropped_and_reoriented_segmentation_is_resampled(series, tmp_path, axes):
    masks, matrix = build_masks(), read_image(series).grid.index_to_world[[2, 1, 0, 3]]
    volume = highdicom.Volume(masks, matrix, "PATIENT", "1.2.5", {"SegmentNumber": [1, 2]})
    path = write_segmentation(tmp_path / "seg.dcm", series, volume[:, 1:, ::-1].permute_spatial_axes(axes))
    assert_has_masks(read_atlas(None, [(series, path)])[0], masks)


@pytest.mark.parametrize("name", ["a.dcm", "x.dcm", "a/x.dcm", "other/x"])
def test_atlas_matches_by_stem_or_by_reference(series, name):
    write_segmentation(series.parent / name, series, build_masks())
    for path in (series.parent, series):
        (template,) = read_atlas(path)
        assert_has_masks(template, build_masks())


def test_segmentation_of_another_image_raises(study, tmp_path):
    first, second = (study.write_dicom(name, SHAPE[1:]) for name in ("a.dcm", "b.dcm"))
    path = write_segmentation(first.with_name("x.dcm"), second, build_masks()[2:3])
    (template,) = read_atlas(first.parent)
    assert template.name == "b"
    assert_has_masks(template, build_masks()[2])
    shutil.move(path, first.with_name("a_seg.dcm"))
    with pytest.raises(InputError, match=r"references no instance of a\.dcm"):
        read_atlas(first.parent)


def test_ground_truth_of_another_image_raises(study, medseg, tmp_path):
    first, second = (study.write_dicom(name, SHAPE[1:]) for name in ("a.dcm", "b.dcm"))
    study.add_case(first, LabelMap(build_masks()[2, ..., 0].astype(np.uint8), {1: "femur"}))
    path = write_segmentation(tmp_path / "truth/a.dcm", second, build_masks()[2:3])
    assert "references no instance" in medseg("evaluate", "score", study.store.directory, path.parent, status=1).stderr


@pytest.mark.parametrize("kind", ["radiograph", "series", "frames"])
def test_export_reads_back_as_template_and_ground_truth(study, medseg, kind):
    masks = build_masks()[2] if kind == "radiograph" else build_masks()
    if kind == "series":
        image_path = study.write_series([8, 6, 4, 2, 0], SHAPE[1:])
    elif kind == "frames":
        shared, frames = pydicom.Dataset(), [pydicom.Dataset() for _ in range(SHAPE[0])]
        shared.PixelMeasuresSequence = highdicom.PixelMeasuresSequence([0.5, 0.8], 2)
        shared.PlaneOrientationSequence = highdicom.PlaneOrientationSequence("PATIENT", [1, 0, 0, 0, 1, 0])
        for groups, z in zip(frames, (6, 2, 8, 4, 0), strict=True):
            groups.PlanePositionSequence = highdicom.PlanePositionSequence("PATIENT", [0, 0, z])
        image_path = study.write_dicom(
            shape=SHAPE,
            SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
            Modality="CT",
            FrameOfReferenceUID="1.2.5",
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=frames,
        )
    else:
        image_path = study.write_dicom(shape=SHAPE[1:])
    layers = [masks[..., index] * np.uint8(index + 1) for index in range(2)]
    study.add_case(image_path, LabelMap.from_layers(layers, {1: "femur", 2: "tibia"}))
    study.run_export("dicom-seg")
    assert_has_masks(read_atlas(None, [(image_path, study.output / "a.dcm")])[0], masks)
    medseg("evaluate", "score", study.store.directory, study.output, "--min-dice", 1)
