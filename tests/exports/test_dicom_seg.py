"""highdicom writes the files. GDCM, through SimpleITK, reads their pixels, and pydicom their attributes."""

import importlib
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from medseg_cli.core.annotation import Annotation, LabelMap
from medseg_cli.exports import dicom_object
from medseg_cli.io.images import read_image


def read_frames(path):
    """Return the data set, and `(segment label, source instance UID, functional groups, mask)` per frame."""
    dataset = pydicom.dcmread(path)
    return dataset, [
        (
            dataset.SegmentSequence[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1].SegmentLabel,
            groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID,
            groups,
            mask > 0,
        )
        for groups, mask in zip(
            dataset.PerFrameFunctionalGroupsSequence, sitk.GetArrayFromImage(sitk.ReadImage(path)), strict=True
        )
    ]


def get_expected_masks(labels):
    return {name.replace("\\", "/"): labels.get_mask(label) for label, name in labels.names.items()}


@pytest.mark.parametrize("overlap", [False, True])
def test_radiograph_segments_are_whole_and_reference_their_source(study, overlap):
    labels = study.create_labels((30, 40), 1, overlap)
    study.add_case(image_path := study.write_dicom(), labels)
    study.run_export("dicom-seg")
    dataset, frames = read_frames(study.output / "a.dcm")
    np.testing.assert_equal({name: mask for name, _, _, mask in frames}, get_expected_masks(labels))
    assert {uid for _, uid, _, _ in frames} == {pydicom.dcmread(image_path).SOPInstanceUID}
    assert (dataset.Modality, dataset.PatientName, dataset.StudyInstanceUID) == ("SEG", "Müller^Test", "1.2.3")
    assert dataset.SegmentsOverlap == ("YES" if overlap else "NO")
    source_reference = frames[0][2].DerivationImageSequence[0].SourceImageSequence[0]
    assert source_reference.SpatialLocationsPreserved == "YES"


@pytest.mark.parametrize(
    ("depths", "overlap"), [([0, 2, 4, 6, 8], False), ([8, 6, 4, 2, 0], True), ([0, 1, 2, 3, 5, 7, 9], False)]
)
def test_series_frames_lie_on_their_source_slices(study, depths, overlap):
    directory = study.write_series(depths, (10, 16))
    grid = read_image(directory).grid
    labels = study.create_labels(grid.shape, 0, overlap)
    study.add_case(directory, labels)
    study.run_export("dicom-seg")
    dataset, frames = read_frames(study.output / "a.dcm")
    sources = {source.SOPInstanceUID: source for source in map(pydicom.dcmread, directory.iterdir())}
    assert len(frames) == len(depths) * len(labels.names)
    for name, source_uid, groups, mask in frames:
        position = groups.PlanePositionSequence[0].ImagePositionPatient
        assert position == sources[source_uid].ImagePositionPatient
        slice_index = np.linalg.solve(grid.index_to_world, [*position[::-1], 1])[0]
        np.testing.assert_array_equal(mask, get_expected_masks(labels)[name][round(slice_index)])
    shared_groups = dataset.SharedFunctionalGroupsSequence[0]
    assert shared_groups.PixelMeasuresSequence[0].PixelSpacing == [0.5, 0.8]
    assert shared_groups.PlaneOrientationSequence[0].ImageOrientationPatient == [1, 0, 0, 0, 0, -1]
    assert dataset.FrameOfReferenceUID == "1.2.5"


def test_frames_of_a_multi_frame_volume_follow_their_positions(study):
    shared_groups, frame_groups = pydicom.Dataset(), [pydicom.Dataset() for _ in range(4)]
    shared_groups.PixelMeasuresSequence = highdicom.PixelMeasuresSequence([0.5, 0.8], 2)
    shared_groups.PlaneOrientationSequence = highdicom.PlaneOrientationSequence("PATIENT", [1, 0, 0, 0, 1, 0])
    for groups, z in zip(frame_groups, (6, 2, 4, 0), strict=True):
        groups.PlanePositionSequence = highdicom.PlanePositionSequence("PATIENT", [0, 0, z])
    image_path = study.write_dicom(
        shape=(4, 10, 16),
        SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
        Modality="CT",
        FrameOfReferenceUID="1.2.5",
        SharedFunctionalGroupsSequence=[shared_groups],
        PerFrameFunctionalGroupsSequence=frame_groups,
    )
    study.add_case(image_path, labels := study.create_labels((4, 10, 16)))
    study.run_export("dicom-seg")
    _, frames = read_frames(study.output / "a.dcm")
    assert len(frames) == 12
    for name, _, groups, mask in frames:
        z = groups.PlanePositionSequence[0].ImagePositionPatient[2]
        np.testing.assert_array_equal(mask, get_expected_masks(labels)[name][int(z) // 2])


def test_no_warning_quotes_the_patient_name(study, recwarn):
    importlib.reload(dicom_object)  # pytest resets the warning filters for each test
    study.add_case(study.write_dicom(PatientName="Anonymous"), study.create_labels((30, 40)))
    study.run_export("dicom-seg")
    assert not [warning for warning in recwarn if "Anonymous" in str(warning.message)]


def test_uid_changes_only_with_the_annotation(study):
    ids = np.eye(30, 40, dtype=np.uint8)
    study.add_case(study.write_dicom(), LabelMap(ids, {1: "bone", 2: "empty"}))

    def export_dataset():
        study.run_export("dicom-seg")
        return pydicom.dcmread(study.output / "a.dcm")

    predicted = export_dataset()
    assert export_dataset().SOPInstanceUID == predicted.SOPInstanceUID
    study.store.save_correction("a", Annotation(LabelMap(1 - ids, {1: "bone"})))
    corrected = export_dataset()
    assert corrected.SOPInstanceUID != predicted.SOPInstanceUID
    assert [item.SegmentAlgorithmType for item in (*predicted.SegmentSequence, *corrected.SegmentSequence)] == [
        "AUTOMATIC",
        "SEMIAUTOMATIC",
    ]


def test_unusable_sources_fail_only_their_cases(study):
    labels = study.create_labels((30, 40))
    for path in (
        *(study.write_dicom(f"{case_id}.dcm") for case_id in ("valid", "replaced")),
        study.write_dicom("anonymous.dcm", StudyInstanceUID=None),
        study.write_png("raster.png"),
    ):
        study.add_case(path, labels)
    study.write_dicom("another-patient.dcm").replace(study.directory / "scans/replaced.dcm")
    anonymous, raster, replaced = study.run_export("dicom-seg", status=1).splitlines()
    assert "anonymous.dcm" in anonymous and "StudyInstanceUID" in anonymous
    assert "raster.png: is not DICOM" in raster
    assert "replaced.dcm: is no longer the image" in replaced
    assert study.list_exported_files() == ["valid.dcm"]


@pytest.mark.parametrize(
    "attributes",
    [
        {"PatientOrientation": ["L", "F"], "PixelSpacing": [0.2, 0.3], "FrameOfReferenceUID": "1.2.5"},
        {"SOPClassUID": pydicom.uid.XRayAngiographicImageStorage, "Modality": "XA"},
        {"SOPClassUID": "1.2.826.0.1.3680043.2.1", "PatientOrientation": "LF"},
        {
            "FrameOfReferenceUID": "1.2.5",
            "ImageOrientationPatient": [1, 0, 0, 0, 0, -1],
            "ImagePositionPatient": [0] * 3,
        },
        {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "14:04:38", "PatientAge": "45"},
    ],
)
@pytest.mark.filterwarnings("ignore:Invalid value")
def test_radiograph_seg_is_valid(study, list_dicom_errors, attributes):
    study.add_case(path := study.write_dicom(**attributes), study.create_labels((30, 40)))
    study.run_export("dicom-seg")
    assert list_dicom_errors(study.output / "a.dcm") == []
    (reference,), source = pydicom.dcmread(study.output / "a.dcm").SourceImageSequence, pydicom.dcmread(path)
    assert reference.ReferencedSOPClassUID == source.SOPClassUID
    assert reference.ReferencedSOPInstanceUID == source.SOPInstanceUID


@pytest.mark.parametrize(
    "write_source",
    [
        lambda study: study.write_series([0, 2, 4, 6], SpacingBetweenSlices=-5, FrameOfReferenceUID=None),
        lambda study: study.write_series([0, 0.6, 1.3, 1.9, 2.5], SliceThickness=1.25),
        lambda study: study.write_multi_frame([6, 4, 2, 0]),
    ],
    ids=["stale-spacing", "rounded-positions", "multi-frame"],
)
def test_volume_seg_is_valid_and_dcmqi_reads_it_onto_the_image(study, list_dicom_errors, tmp_path, write_source):
    grid = read_image(path := write_source(study)).grid
    ids = np.random.default_rng(0).integers(0, 3, grid.shape, np.uint8)
    study.add_case(path, LabelMap(ids, {1: "femur", 2: "tibia"}))
    study.run_export("dicom-seg")
    assert list_dicom_errors(study.output / "a.dcm") == []
    converter = Path(sys.executable).with_name("segimage2itkimage")
    subprocess.run([converter, "--inputDICOM", study.output / "a.dcm", "--outputDirectory", tmp_path], check=True)
    volumes = [sitk.ReadImage(path) for path in tmp_path.glob("*.nrrd")]
    np.testing.assert_array_equal(sum(map(sitk.GetArrayFromImage, volumes)), ids)
    np.testing.assert_allclose(volumes[0].GetSpacing()[::-1], grid.spacing, rtol=1e-4)
    np.testing.assert_allclose(volumes[0].GetOrigin()[::-1], grid.index_to_world[:3, 3], atol=1e-4)
