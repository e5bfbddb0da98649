import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from medseg_cli.core import affine
from medseg_cli.core.errors import InputError
from medseg_cli.io.images import read_image
from medseg_cli.io.masks import encode_labels

MONOCHROME1 = {"PhotometricInterpretation": "MONOCHROME1"}
CT = {"SOPClassUID": uid.EnhancedCTImageStorage, "Modality": "CT"}
ENCODERS = {
    uid.JPEGLosslessSV1: lambda array: imagecodecs.jpeg8_encode(
        array, lossless=True, bitspersample=8 * array.itemsize, outcolorspace="RGB" if array.ndim == 3 else None
    ),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda array: imagecodecs.jpeg2k_encode(array, codecformat="j2k", mct=False),
}


def encapsulate_frame(path, transfer_syntax, frame):
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = transfer_syntax, pydicom.encaps.encapsulate([bytes(frame)])
    dataset["PixelData"].VR = "OB"
    pydicom.dcmwrite(path, dataset)
    return path


def write_enhanced(files, voxels, positions, slopes=None):
    shared = {
        "PixelMeasuresSequence": [{"PixelSpacing": (0.5, 0.25)}],
        "PlaneOrientationSequence": [{"ImageOrientationPatient": (1, 0, 0, 0, 1, 0)}],
    }
    frames = [
        {
            "PlanePositionSequence": [{"ImagePositionPatient": position}],
            "PixelValueTransformationSequence": [{"RescaleSlope": slope, "RescaleIntercept": 0}],
        }
        for position, slope in zip(positions, slopes or [1] * len(positions), strict=True)
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    return files.write_dicom("a.dcm", voxels[: len(frames)], **CT, **groups)


@pytest.mark.parametrize(
    ("encode", "attributes"),
    [
        (lambda values: values, {}),
        (lambda values: 4095 - values, MONOCHROME1 | {"BitsStored": 12}),
        (lambda values: 65535 - values, MONOCHROME1),
        (lambda values: values // 2 + 100, {"RescaleSlope": 2, "RescaleIntercept": -200}),
        (lambda values: values * 2, {"RescaleSlope": 0.5}),
        (lambda values: values.astype(np.int16) - 2000, {"RescaleSlope": 1, "RescaleIntercept": 2000}),
        (lambda values: values | 0xF000, {"BitsStored": 12}),
        (
            lambda values: 4095 - values,
            {
                "ModalityLUTSequence": [
                    {"LUTDescriptor": (4096, 0, 16), "LUTData": np.arange(4096, dtype="<u2")[::-1].tobytes()}
                ]
            },
        ),
    ],
)
@pytest.mark.parametrize("name", ["a.dcm", "IM0001"])
def test_stored_values_are_converted_to_modality_values(files, pixels, name, encode, attributes):
    expected = pixels.astype(np.uint16) * 16
    np.testing.assert_array_equal(read_image(files.write_dicom(name, encode(expected), **attributes)).pixels, expected)


@pytest.mark.parametrize(
    ("encode", "attributes"),
    [
        (lambda values: 255 - values, {}),
        (lambda values: 100 - values.astype(np.int16), {}),
        (lambda values: 100 - values.astype(np.int16), {"BitsStored": 12}),
        (
            lambda values: 1000 - values.astype(np.uint16),
            {"BitsStored": 12, "RescaleSlope": 0.5, "RescaleIntercept": -30},
        ),
    ],
)
def test_monochrome1_is_inverted(files, pixels, encode, attributes):
    actual = read_image(files.write_dicom("a.dcm", encode(pixels), **MONOCHROME1, **attributes)).pixels
    assert np.corrcoef(actual.ravel(), pixels.ravel())[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("dtype", "padding", "attributes"),
    [
        ("i2", -32768, {"PixelPaddingValue": -32768}),
        ("u2", 65535, {"PixelPaddingValue": 65535}),
        ("u2", 4050, {"PixelPaddingValue": 4095, "PixelPaddingRangeLimit": 4000, "RescaleSlope": 2}),
        ("u2", 4000, {"PixelPaddingValue": 4000} | MONOCHROME1),
    ],
)
def test_padding_takes_minimum_of_other_pixels(files, pixels, dtype, padding, attributes):
    stored = pixels.astype(dtype) + 100
    unpadded = read_image(files.write_dicom("a.dcm", stored, **attributes)).pixels
    padded = read_image(files.write_dicom("b.dcm", np.pad(stored, 2, constant_values=padding), **attributes)).pixels
    np.testing.assert_array_equal(padded, np.pad(unpadded, 2, constant_values=unpadded.min()))


@pytest.mark.parametrize("compressor", ["JPEG", "JPEG2000"])
def test_files_compressed_by_gdcm_are_decoded(files, voxels, compressor):
    sitk.WriteImage(sitk.GetImageFromArray(voxels[0]), files.get_path("a.dcm"), True, compressor=compressor)
    np.testing.assert_array_equal(read_image(files.get_path("a.dcm")).pixels, voxels[0])


@pytest.mark.parametrize("transfer_syntax", ENCODERS)
def test_compressed_colour_equals_uncompressed(files, pixels, transfer_syntax):
    rgb = np.dstack([pixels, pixels[::-1], pixels // 2])
    attributes = {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    path = files.write_dicom("a.dcm", pixels, PixelData=rgb.tobytes(), **attributes)
    expected = read_image(path).pixels
    encapsulate_frame(path, transfer_syntax, ENCODERS[transfer_syntax](rgb))
    np.testing.assert_array_equal(read_image(path).pixels, expected)


@pytest.mark.parametrize("transfer_syntax", ENCODERS)
def test_truncated_compressed_frame_raises(files, pixels, transfer_syntax):
    path = encapsulate_frame(
        files.write_dicom("a.dcm", pixels), transfer_syntax, ENCODERS[transfer_syntax](pixels)[:800]
    )
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_16_bit_rle_colour_equals_uncompressed(files, pixels):
    rgb = np.dstack([pixels, pixels[::-1], pixels // 2]).astype(np.uint16) * 251
    attributes = {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
    path = files.write_dicom("a.dcm", rgb[..., 0], PixelData=rgb.tobytes(), **attributes)
    expected, dataset = read_image(path).pixels, pydicom.dcmread(path)
    dataset.compress(uid.RLELossless, encoding_plugin="pydicom")
    pydicom.dcmwrite(path, dataset)
    np.testing.assert_array_equal(read_image(path).pixels, expected)


@pytest.mark.parametrize("transfer_syntax", [uid.JPEGLosslessSV1, uid.JPEG2000Lossless])
def test_compressed_12_bit_values_are_sign_extended(files, voxels, transfer_syntax):
    stored = voxels[0].view(np.uint16) & 0xFFF
    frames = {
        uid.JPEGLosslessSV1: imagecodecs.jpeg8_encode(stored, lossless=True, bitspersample=12),
        uid.JPEG2000Lossless: imagecodecs.jpeg2k_encode(stored, codecformat="j2k", bitspersample=12),
    }
    path = encapsulate_frame(
        files.write_dicom("a.dcm", voxels[0], BitsStored=12), transfer_syntax, frames[transfer_syntax]
    )
    np.testing.assert_array_equal(read_image(path).pixels, voxels[0])


def test_unsupported_transfer_syntax_is_named(files, pixels):
    with pytest.raises(InputError, match=r"transfer syntax 'MPEG2.*' is not supported"):
        read_image(encapsulate_frame(files.write_dicom("a.dcm", pixels), uid.MPEG2MPML, b"ab"))


@pytest.mark.parametrize("element", [b"\x28\x00\x10\x00", b"\x28\x00\x00\x01"], ids=["Rows", "BitsAllocated"])
def test_element_of_invalid_length_raises(files, pixels, element):
    path = files.write_dicom("a.dcm", pixels)
    path.write_bytes(path.read_bytes().replace(element + b"\2\0\0\0", element + b"\3\0\0\0\0"))
    with pytest.raises(InputError, match="header is truncated or damaged"):
        read_image(path)


def test_file_without_preamble_is_read(files, pixels):
    data = files.write_dicom("in/IM1", pixels).read_bytes()
    files.get_path("in/IM1").write_bytes(data[data.index(b"\x08\x00\x16\x00") :])
    np.testing.assert_array_equal(read_image(files.get_path("in")).pixels, pixels)


def test_radiograph_samples_are_decoded(samples_directory):
    jpeg, jpeg_ls, jpeg_2000, uncompressed = (
        read_image(samples_directory / f"dicom/{name}.dcm") for name in ("RG2_JPLL", "RG2_JLSL", "RG3_J2KR", "RG1_UNCR")
    )
    assert jpeg.digest == jpeg_ls.digest
    assert (jpeg.grid.shape, jpeg.grid.spacing.tolist()) == ((2140, 1760), [0.2, 0.2])
    assert (jpeg.grid.spacing_source, jpeg_2000.grid.unit, uncompressed.grid.unit) == ("PixelSpacing", "px", "px")
    data = (samples_directory / "dicom/RG1_UNCR.dcm").read_bytes()
    stored = np.frombuffer(data, "<u2", uncompressed.pixels.size, data.index(b"\xe0\x7f\x10\x00") + 12)
    np.testing.assert_array_equal(uncompressed.pixels.ravel(), 2**15 - 1 - stored)


@pytest.mark.parametrize(
    ("attributes", "spacing", "source"),
    [
        ({}, [1, 1], None),
        ({"PixelSpacing": (0, 0)}, [1, 1], None),
        ({"PixelSpacing": None, "PixelAspectRatio": (4, 2)}, [2, 1], None),
        ({"PixelSpacing": (0.1, 0.3)}, [0.1, 0.3], "PixelSpacing"),
        ({"ImagerPixelSpacing": (0.2, 0.4)}, [0.2, 0.4], "ImagerPixelSpacing"),
        ({"PixelSpacing": (0, 0), "ImagerPixelSpacing": (0.2, 0.4)}, [0.2, 0.4], "ImagerPixelSpacing"),
        ({"PixelSpacing": (0.1, 0.3), "ImagerPixelSpacing": (0.2, 0.4)}, [0.1, 0.3], "PixelSpacing/corrected"),
    ],
)
def test_spacing_is_between_rows_then_columns(files, pixels, attributes, spacing, source):
    grid = read_image(files.write_dicom("a.dcm", pixels, **attributes)).grid
    assert (grid.spacing.tolist(), grid.spacing_source) == (pytest.approx(spacing), source)


@pytest.mark.parametrize(
    ("axes", "step"),
    [((1, 0, 0, 0, 1, 0), (0, 0, 2.5)), ((0, 1, 0, 0, 0, -1), (-2, 0, 0)), ((1, 0, 0, 0, 0.96, 0.28), (0, 0, 2))],
    ids=["axial", "sagittal", "tilted"],
)
def test_slices_are_ordered_by_position(files, voxels, read_template, axes, step):
    files.write_series("ct", voxels, step=step, ImageOrientationPatient=axes)
    image = read_image(files.get_path("ct"))
    np.testing.assert_array_equal(image.pixels, voxels)
    expected = np.add((10, 20, 30), 3 * np.array(step) + 4 * 0.5 * np.array(axes[3:]) + 5 * 0.8 * np.array(axes[:3]))
    np.testing.assert_allclose(
        affine.transform_points(image.grid.index_to_world, np.array([3.0, 4, 5]))[::-1], expected
    )
    files.get_path("mask.nii.gz").write_bytes(encode_labels((voxels > 0).astype(np.uint8), image.grid)[1])
    template = read_template(files.get_path("mask.nii.gz"), files.get_path("ct"))
    np.testing.assert_array_equal(template.labels.ids, voxels > 0)


def test_duplicate_or_missing_slice_is_named(files, voxels):
    slices = files.write_series("ct", voxels)
    (second_echo,) = files.write_series("ct", voxels[:1], depths=[3], prefix="echo")
    with pytest.raises(InputError, match="echo0 have the same position"):
        read_image(files.get_path("ct"))
    second_echo.unlink()
    slices[3].unlink()
    with pytest.raises(InputError, match=f"2.5 to 5 mm apart; is one missing after {slices[2].name}"):
        read_image(files.get_path("ct"))


@pytest.mark.parametrize("missing_index", [1, 2, 6])
def test_missing_slice_near_either_end_raises(files, voxels, missing_index):
    files.write_series("ct", voxels)[missing_index].unlink()
    with pytest.raises(InputError, match="is one missing"):
        read_image(files.get_path("ct"))


def test_rounded_positions_are_not_resampled(files, voxels):
    files.write_series("ct", voxels, step=(0, 0, 1), depths=[round(0.33 * index, 1) for index in range(8)])
    np.testing.assert_array_equal(read_image(files.get_path("ct")).pixels, voxels)


def test_two_slice_pitches_are_resampled_to_the_finer(files, voxels):
    depths = [0, 1, 2, 3, 5, 7, 9, 11]
    files.write_series("ct", voxels, step=(0, 0, 1), depths=depths)
    image = read_image(files.get_path("ct"))
    assert (image.grid.shape[0], image.grid.spacing[0]) == (12, 1)
    np.testing.assert_allclose(image.pixels[depths], voxels)
    np.testing.assert_allclose(image.pixels[4], voxels[3:5].mean(axis=0))


def test_enhanced_frames_are_ordered_and_rescaled_individually(files, voxels):
    path = write_enhanced(files, voxels, [(10, 20 + depth / 2, depth) for depth in (0, 4, 2)], slopes=[1, 2, 3])
    image = read_image(path)
    np.testing.assert_array_equal(image.pixels, [voxels[0], voxels[2] * 3, voxels[1] * 2])
    np.testing.assert_allclose(image.grid.index_to_world[:3], [[2, 0, 0, 0], [1, 0.5, 0, 20], [0, 0, 0.25, 10]])


def test_single_enhanced_frame_has_its_spacing(files, voxels):
    grid = read_image(write_enhanced(files, voxels, [(0, 0, 0)])).grid
    assert (grid.spacing.tolist(), grid.spacing_source) == ([0.5, 0.25], "PixelMeasuresSequence")


@pytest.mark.parametrize(
    ("positions", "cause"),
    [
        ([(0, 0, depth) for depth in (0, 2, 0, 2)], "frame 1 and frame 3 have the same position"),
        ([(0, 0, depth) for depth in (0, 2, 4, 8, 10)], "missing after frame 3"),
        ([(0, 0, 0), (9, 0, 2), (0, 0, 4)], "frame 2 lies 9 mm off"),
    ],
)
def test_irregular_enhanced_stack_raises(files, voxels, positions, cause):
    with pytest.raises(InputError, match=cause):
        read_image(write_enhanced(files, voxels, positions))


@pytest.mark.parametrize(
    ("attributes", "spacing", "unit"),
    [
        ({"SpacingBetweenSlices": -2}, [2, 0.5, 0.5], "mm"),
        ({"SliceThickness": 2}, [4, 1, 1], "px"),
        ({}, [1, 1, 1], "px"),
    ],
)
def test_frames_without_positions_need_a_slice_spacing_for_millimetres(files, voxels, attributes, spacing, unit):
    grid = read_image(files.write_dicom("a.dcm", voxels, PixelSpacing=(0.5, 0.5), **CT, **attributes)).grid
    assert (grid.spacing.tolist(), grid.unit) == (spacing, unit)


@pytest.mark.parametrize("attributes", [{"Modality": "XA"}, CT | {"Modality": "US", "FrameTime": 33}])
def test_cine_sequence_raises(files, voxels, attributes):
    with pytest.raises(InputError, match="8 frames are a cine sequence"):
        read_image(files.write_dicom("a.dcm", voxels, **attributes))
