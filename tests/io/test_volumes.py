"""NIfTI, Analyze, NRRD and MetaImage headers."""

import bz2

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from medseg_cli.core.errors import InputError
from medseg_cli.io.cases import find_case
from medseg_cli.io.images import read_image
from medseg_cli.io.masks import encode_labels

QFORM = np.diag([1.0, 2, 3, 1])
SFORM = np.array([[0, -2, 0, 30], [1, 0, 0, -20], [0, 0, 3, 10], [0, 0, 0, 1.0]])


def write_nifti(path, voxels, sform_code=1, qform_code=0, unit="mm", image_type=nibabel.Nifti1Image):
    image = image_type(voxels.T, None)
    image.set_qform(QFORM, qform_code)
    image.set_sform(SFORM, sform_code)
    image.header.set_xyzt_units(unit)
    image.to_filename(path)
    return path


def write_nrrd(path, voxels, *fields, encoding="raw", encode=bytes):
    lines = ["NRRD0004", "type: short", f"dimension: {voxels.ndim}", f"sizes: {' '.join(map(str, voxels.shape[::-1]))}"]
    header = "\n".join([*lines, "endian: big", f"encoding: {encoding}", *fields, "", ""])
    path.write_bytes(header.encode() + encode(voxels.astype(">i2").tobytes()))
    return path


@pytest.mark.parametrize(
    ("name", "image_type"),
    [("a.nii", nibabel.Nifti2Image), ("a.hdr", nibabel.Nifti1Pair), ("a.img.gz", nibabel.Nifti2Pair)],
)
def test_nifti_variants_equal_nifti_1(tmp_path, voxels, name, image_type):
    expected = read_image(write_nifti(tmp_path / "expected.nii.gz", voxels))
    assert read_image(write_nifti(tmp_path / name, voxels, image_type=image_type)).digest == expected.digest


def test_analyze_pair_is_read_as_image_and_mask(tmp_path, read_template, voxels):
    for stem, array in (("a", voxels), ("mask", (voxels > 0).astype(np.uint8))):
        nibabel.AnalyzeImage(array.T, QFORM).to_filename(tmp_path / f"{stem}.hdr")
    template = read_template(tmp_path / "mask.img", tmp_path / "a.hdr")
    assert template.image.grid.spacing.tolist() == [3, 2, 1]
    np.testing.assert_array_equal(template.labels.ids, template.image.pixels > 0)


@pytest.mark.parametrize(("unit", "scale"), [("mm", 1), ("unknown", 1), ("micron", 1e-3), ("meter", 1e3)])
def test_sform_and_unit_give_spacing_regardless_of_pixdim(tmp_path, voxels, unit, scale):
    image = nibabel.load(write_nifti(tmp_path / "a.nii", voxels, sform_code=2, unit=unit))
    image.header["pixdim"] = 1
    nibabel.Nifti1Image(voxels.T, None, image.header).to_filename(tmp_path / "b.nii")
    np.testing.assert_allclose(read_image(tmp_path / "b.nii").grid.spacing, np.multiply([3, 2, 1], scale))


def test_nifti_scaling_is_applied(tmp_path, voxels):
    nibabel.Nifti1Image(voxels.T / 7, QFORM, dtype=np.int16).to_filename(path := tmp_path / "a.nii")
    np.testing.assert_allclose(read_image(path).pixels, nibabel.load(path).get_fdata().T, atol=1e-4)


@pytest.mark.parametrize("unit", ["mm", "micron"])
@pytest.mark.parametrize(("sform_code", "qform_code"), [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0), (2, 1), (4, 1)])
def test_labels_align_with_nifti_input_in_nibabel_and_itk(tmp_path, voxels, sform_code, qform_code, unit):
    source = find_case(write_nifti(tmp_path / "a.nii", voxels, sform_code, qform_code, unit))
    grid, labels_path = read_image(source).grid, tmp_path / "labels.nii.gz"
    labels_path.write_bytes(encode_labels(voxels > 0, grid, source)[1])
    np.testing.assert_allclose(nibabel.load(labels_path).affine, nibabel.load(source.path).affine)
    for image in map(sitk.ReadImage, (source.path, labels_path)):
        expected = (grid.index_to_world @ (1, 2, 3, 1))[2::-1]
        np.testing.assert_allclose(image.TransformIndexToPhysicalPoint((3, 2, 1)), expected, atol=1e-5)


@pytest.mark.parametrize(("sform_code", "qform_code"), [(2, 0), (0, 1)])
def test_mask_may_follow_either_nifti_transform(tmp_path, read_template, voxels, sform_code, qform_code):
    mask_path = write_nifti(tmp_path / "mask.nii", np.where(voxels > 0, np.float32(1), np.nan), sform_code, qform_code)
    template = read_template(mask_path, write_nifti(tmp_path / "a.nii", voxels, 2, 1))
    np.testing.assert_array_equal(template.labels.ids, voxels > 0)


@pytest.mark.parametrize(("unit", "scale"), [("", 1), ("um", 1e-3), ("µm", 1e-3), ("microns", 1e-3), ("cm", 10)])
def test_nrrd_units_and_space_are_converted(tmp_path, voxels, unit, scale):
    fields = ["space: RAS", "space directions: (1,0,0) (0,2,0) (0,0,3)", "space origin: (4,5,6)"]
    grid = read_image(write_nrrd(tmp_path / "a.nrrd", voxels, *fields, "space units:" + f' "{unit}"' * 3)).grid
    np.testing.assert_allclose(grid.index_to_world[:3] / scale, [[3, 0, 0, 6], [0, -2, 0, -5], [0, 0, -1, -4]])
    grid = read_image(write_nrrd(tmp_path / "b.nrrd", voxels, "spacings: 1 2 3", "units:" + f' "{unit}"' * 3)).grid
    np.testing.assert_allclose(grid.spacing / scale, [3, 2, 1])


def test_bzip2_nrrd_is_read_and_unsupported_encoding_is_named(tmp_path, voxels):
    path = write_nrrd(tmp_path / "a.nrrd", voxels, encoding="bzip2", encode=bz2.compress)
    np.testing.assert_array_equal(read_image(path).pixels, voxels)
    with pytest.raises(InputError, match="encoding 'hex' is not supported"):
        read_image(write_nrrd(path, voxels, encoding="hex"))


@pytest.mark.parametrize(
    ("encoding", "encode"),
    [
        ("raw", lambda data: data + b"\n"),
        ("text", lambda data: " ".join(map(str, np.frombuffer(data, ">i2"))).encode()),
    ],
)
def test_text_nrrd_and_trailing_bytes_are_accepted(tmp_path, voxels, encoding, encode):
    path = write_nrrd(tmp_path / "a.nrrd", voxels, encoding=encoding, encode=encode)
    np.testing.assert_array_equal(read_image(path).pixels, voxels)


def test_header_without_spacing_gives_pixel_units(files, voxels):
    header = "ObjectType = Image\nNDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = LOCAL\n"
    nifti = nibabel.Nifti1Image(voxels.T, None)
    nifti.header["pixdim"] = 0
    nifti.to_filename(files.get_path("a.nii"))
    paths = [
        write_nrrd(files.get_path("a.nrrd"), voxels),
        files.write_text("a.mha", header + "abcd"),
        files.get_path("a.nii"),
    ]
    assert [read_image(path).grid.unit for path in paths] == ["px"] * 3


@pytest.mark.parametrize("pairs", ["type:=CT\n", "dc:creator:=a\ndc:title:=b\n", "a:=1\na:=2\n", "space:=RAS\n"])
@pytest.mark.parametrize("directions", ["(1,0,0) (0,1,0) (0,0,2)", "(1, 0, 0) ( 0, 1, 0 )(0, 0, 2)"])
def test_nrrd_key_value_pairs_are_not_fields(files, voxels, pairs, directions):
    fields = "type: short\ndimension: 3\nsizes: 12 10 8\nendian: little\nencoding: raw\nspace: LPS\n"
    header = f"NRRD0004\n{fields}space directions: {directions}\n{pairs}\n"
    files.get_path("a.nrrd").write_bytes(header.encode() + voxels.tobytes())
    image = read_image(files.get_path("a.nrrd"))
    np.testing.assert_array_equal(image.pixels, voxels)
    np.testing.assert_array_equal(image.grid.index_to_world, np.diag([2, 1, 1, 1]))
