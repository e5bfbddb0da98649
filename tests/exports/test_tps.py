import numpy as np
import SimpleITK as sitk

from medseg_cli.core.annotation import Landmarks
from medseg_cli.io.atlas import read_atlas

LANDMARKS = Landmarks(("q", "p"), np.array([[3.25, 20.5], [28, 1]]))


def test_specimens_share_one_order_and_carry_their_scale(study):
    study.add_case(image_path := study.write_dicom("a.dcm", ImagerPixelSpacing=[0.2, 0.2]), landmarks=LANDMARKS)
    reordered = Landmarks(("p", "q"), LANDMARKS.points[::-1])
    study.add_case(study.write_png("b.png"), landmarks=reordered, landmark_missing=np.array([True, False]))
    study.add_case(study.write_dicom("c.dcm", ImagerPixelSpacing=[0.4, 0.2]), landmarks=LANDMARKS)
    study.run_export("tps", "--status", "ok", "--status", "review")  # a missing landmark flags its case
    assert (study.output / "landmarks.tps").read_text().splitlines() == [
        *("LM=2", "20.50000 25.75000", "1.00000 1.00000", "IMAGE=a.dcm", "ID=a", "SCALE=0.2"),
        *("LM=2", "20.50000 25.75000", "-1 -1", "IMAGE=b.png", "ID=b"),
        *("LM=2", "20.50000 51.50000", "1.00000 2.00000", "ID=c", "SCALE=0.2"),
    ]
    assert (study.output / "landmark_names.txt").read_text() == "q\np\n"
    (template,) = read_atlas(None, [(image_path, study.output / "landmarks.tps")])
    np.testing.assert_array_equal(template.landmarks.points, LANDMARKS.points)


def test_volume_landmarks_are_in_lps_millimetres(study):
    points = np.array([[1.0, 2, 3], [np.nan] * 3])
    study.add_case(image_path := study.write_volume(), landmarks=Landmarks(("p", "missing"), points))
    study.run_export("tps", "--status", "ok", "--status", "review")  # a missing landmark flags its case
    header, position, missing, *_ = (study.output / "landmarks.tps").read_text().splitlines()
    assert (header, missing) == ("LM3=2", "NA NA NA")
    expected_position = sitk.ReadImage(image_path).TransformIndexToPhysicalPoint((3, 2, 1))
    np.testing.assert_allclose(np.array(position.split(), float), expected_position, atol=1e-4)
    (template,) = read_atlas(None, [(image_path, study.output / "landmarks.tps")])
    np.testing.assert_allclose(template.landmarks.points, points, atol=1e-4)
