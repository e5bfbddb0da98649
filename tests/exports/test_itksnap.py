import shlex

import numpy as np
import PIL.ExifTags
import PIL.Image
import pytest
import SimpleITK as sitk

from medseg_cli.core.annotation import LabelMap
from medseg_cli.io.images import read_image


@pytest.mark.parametrize("overlap", [False, True])
def test_volumes_lie_on_the_image_and_every_label_is_described(study, overlap):
    labels = study.create_labels((8, 10, 12), 1, overlap)
    study.add_case(image_path := study.write_volume(), labels)
    study.run_export("itksnap")
    image, paths = sitk.ReadImage(image_path), [study.output / "a.nii.gz", *sorted(study.output.glob("layers/a/*"))]
    for volume, expected_ids in zip(map(sitk.ReadImage, paths), (labels.ids, *labels.overlap_layers), strict=True):
        np.testing.assert_array_equal(sitk.GetArrayFromImage(volume), expected_ids)
        assert volume.IsSameImageGeometryAs(image)
    lines = (study.output / "a.labels.txt").read_text().splitlines()
    rows = [shlex.split(line) for line in lines if not line.startswith("#")]
    expected_names = {0: "Clear Label"} | {label: name.replace('"', "'") for label, name in labels.names.items()}
    assert {int(row[0]): row[7] for row in rows} == expected_names


def test_id_over_16_bits_is_refused(study):
    study.add_case(study.write_volume(), LabelMap(np.full((8, 10, 12), 70_000, np.int32), {70_000: "bone"}))
    assert "id 70000 is over ITK-SNAP's limit" in study.run_export("itksnap", status=1)


@pytest.mark.parametrize("depths", [(6, 4, 2, 0), (6, 2, 4, 0), (0, 1, 2, 3, 5, 7, 9)])
def test_labels_follow_the_stored_frames(study, depths):
    pixels = read_image(path := study.write_multi_frame(depths)).pixels
    study.add_case(path, LabelMap((pixels > 2000).astype(np.uint8), {1: "bone"}))
    study.run_export("itksnap")
    image, labels = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (path, study.output / "a.nii.gz"))
    np.testing.assert_array_equal(labels, image > 2000)


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_labels_follow_the_stored_pixels_despite_an_exif_orientation(study, orientation):
    image = PIL.Image.open(path := study.write_png()).copy()
    (exif := PIL.Image.Exif())[PIL.ExifTags.Base.Orientation] = orientation
    image.save(path, exif=exif)
    study.add_case(path, LabelMap((read_image(path).pixels > 128).astype(np.uint8), {1: "bone"}))
    study.run_export("itksnap")
    image, labels = (sitk.GetArrayFromImage(sitk.ReadImage(path)) for path in (path, study.output / "a.nii.gz"))
    np.testing.assert_array_equal(labels[0], image > 128)
