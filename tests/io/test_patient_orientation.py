import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom import uid

from medseg_cli.core.patient import PatientOrientation
from medseg_cli.io.images import encode_image, read_image

CT = {"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}
CORONAL = [[1, 0, 0], [0, 0, 1], [0, -1, 0]]  # columns: x to the left, y to the feet


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, ""),
        ({"PatientOrientation": ["L", "F"]}, "FL"),
        ({"PatientOrientation": ["AR", "HL"]}, "HA"),
        ({"PatientOrientation": ["L", "R"]}, ""),
        ({"PatientOrientation": "LF"}, ""),
        ({"PatientOrientation": ""}, ""),
        ({"PatientOrientation": ["LE", "PL"], "AnatomicalOrientationType": "QUADRUPED"}, ""),
        ({"ImageOrientationPatient": (-1, 0, 0, 0, 0, -1)}, "FR"),
        ({"ImageOrientationPatient": (1, 0, 0, 0, 1, 0)}, ""),
        (CT | {"ImageOrientationPatient": (1, 0, 0, 0, 1, 0)}, "PL"),
        (CT | {"ImageOrientationPatient": (0.6, 0.8, 0, 0, 0, -1)}, "FP"),
        (CT | {"ImageOrientationPatient": (0,) * 6}, ""),
    ],
)
def test_dicom_patient_axes(files, pixels, attributes, expected):
    assert read_image(files.write_dicom("a.dcm", pixels, **attributes)).orientation.axes == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"Laterality": "R"}, "right"),
        ({"ImageLaterality": "L", "Laterality": "R"}, "left"),
        ({"ImageLaterality": "", "Laterality": "R"}, "right"),
        ({"ImageLaterality": "B", "Laterality": "R"}, ""),
        ({"ImageLaterality": "U"}, ""),
        ({"SharedFunctionalGroupsSequence": [{"FrameAnatomySequence": [{"FrameLaterality": "L"}]}]}, "left"),
    ],
)
def test_dicom_laterality_of_image_and_series(files, pixels, voxels, attributes, expected):
    files.write_series("ct", voxels, **attributes)
    for path in (files.write_dicom("a.dcm", pixels, **attributes), files.directory / "ct"):
        assert read_image(path).orientation == PatientOrientation("", expected)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_one_slice_volume_states_axes_only_with_patient_transform(files, pixels, name):
    assert read_image(files.write_volume(name, pixels[None], direction=CORONAL)).orientation.axes == "FL"
    assert read_image(files.write_volume(name, pixels[None], origin=(-90, -80, 35))).orientation.axes == "PL"
    assert not read_image(files.write_volume(name, pixels[None], spacing=(0.2, 0.2, 1))).orientation
    assert not read_image(files.write_volume(name, pixels[:, None])).orientation
    sitk.WriteImage(sitk.GetImageFromArray(pixels), files.get_path(name))
    assert not read_image(files.get_path(name)).orientation


@pytest.mark.parametrize(
    ("index_to_ras", "expected"),
    [
        (None, ""),
        (np.eye(4), ""),
        (np.array([[-0.2, 0, 0, 0], [0, 0, -1, 0], [0, 0.2, 0, -11.8], [0, 0, 0, 1]]), "HL"),  # as dcm2niix writes
    ],
)
def test_nifti_patient_axes(files, pixels, index_to_ras, expected):
    nibabel.save(nibabel.Nifti1Image(pixels.T[..., None], index_to_ras), files.get_path("a.nii"))
    assert read_image(files.get_path("a.nii")).orientation.axes == expected


@pytest.mark.parametrize("attributes", [{}, {"ImagerPixelSpacing": (0.2, 0.2)}])
def test_encoded_image_and_features_file_keep_orientation_and_spacing_source(medseg, files, pixels, attributes):
    path = files.write_dicom("a.dcm", pixels, PatientOrientation=["R", "F"], ImageLaterality="L", **attributes)
    suffix, data = encode_image(image := read_image(path))
    files.get_path(f"copy{suffix}").write_bytes(data)
    medseg("features", path, "-o", files.get_path("a.h5"), "--preset", "thesis", "-j", 1)
    for copy in map(read_image, map(files.get_path, (f"copy{suffix}", "a.h5"))):
        assert copy.orientation == PatientOrientation("FR", "left")
        assert (copy.digest, copy.grid.spacing_source) == (image.digest, image.grid.spacing_source)
