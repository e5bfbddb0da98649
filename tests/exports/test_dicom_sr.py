import highdicom
import numpy as np
import pydicom
import pytest

from medseg_cli.core.annotation import LabelMap, Landmarks
from medseg_cli.measurements.definitions import parse_definitions

DEFINITIONS = """
[lines]
ab = { through = ["a", "b"] }
ac = { through = ["a", "c"] }

[measurements]
distance_from_a_to_b = { distance = ["a", "b"] }
angle = { angle = ["ab", "ac"] }
undefined = { distance = ["a", "hidden"] }
"""


def read_groups(path):
    report = highdicom.sr.srread(path).content
    groups = [*report.get_planar_roi_measurement_groups(), *report.get_image_measurement_groups()]
    return {group.tracking_identifier: group for group in groups}


def read_measurement(group):
    (measurement,) = group.get_measurements()
    return pytest.approx(measurement.value), measurement.unit.value, measurement.method and measurement.method.value


@pytest.mark.parametrize(
    ("attributes", "pixel_size", "units", "calibration"),
    [
        ({"ImagerPixelSpacing": None}, 1, ("{pixels}", "{pixels2}"), "none"),
        ({"ImagerPixelSpacing": [0.25, 0.25]}, 0.25, ("mm", "mm2"), "detector"),
        (
            {"ImagerPixelSpacing": [0.25] * 2, "EstimatedRadiographicMagnificationFactor": 1.25},
            0.2,
            ("mm", "mm2"),
            "patient",
        ),
    ],
)
def test_radiograph_report_has_points_and_calibrated_values(
    study, list_dicom_errors, attributes, pixel_size, units, calibration
):
    ids = np.zeros((30, 40), np.uint8)
    ids[5:10, 5:9], ids[:3] = 1, 2
    landmarks = Landmarks(("a", "b", "c", "hidden"), np.array([[2, 4], [2, 24], [12, 14], [np.nan] * 2]))
    labels = LabelMap(ids, {1: "Schädel", 2: "truncated"})
    study.add_case(study.write_dicom(**attributes), labels, landmarks, truncated_ids=(2,))
    (path := study.directory / "definitions.toml").write_text(DEFINITIONS)
    study.run_export("dicom-sr", "--define", path, "--status", "review")
    assert list_dicom_errors(study.output / "a.sr.dcm") == []
    groups = read_groups(study.output / "a.sr.dcm")
    np.testing.assert_array_equal(groups["b"].roi.value, [[24.5, 2.5]])
    assert read_measurement(groups["distance_from_a_to_b"]) == (20 * pixel_size, units[0], calibration)
    assert read_measurement(groups["Schädel"]) == (20 * pixel_size**2, units[1], calibration)
    assert read_measurement(groups["angle"]) == (45, "deg", None)
    for name in ("hidden", "truncated", "undefined"):
        assert not groups[name].get_measurements()
        assert "the image" in groups[name][0].ContentSequence[-1].TextValue


def test_volume_report_has_patient_coordinates_and_the_saved_definitions(study, list_dicom_errors):
    landmarks = Landmarks(("a", "b"), np.array([[1, 2, 5], [2.5, 2, 5]]))
    study.add_case(study.write_series([0, 2, 4, 6]), LabelMap(np.ones((4, 10, 12), np.uint8), {1: "bone"}), landmarks)
    study.store.save_definitions(parse_definitions('[measurements]\nlength = { distance = ["a", "b"] }'))
    study.run_export("dicom-sr")
    assert list_dicom_errors(study.output / "a.sr.dcm") == []
    groups = read_groups(study.output / "a.sr.dcm")
    np.testing.assert_allclose(groups["b"].roi.value, [[14, 25, 29]])
    assert read_measurement(groups["length"]) == (3, "mm", "patient")
    assert read_measurement(groups["bone"]) == (480 * 0.8, "mm3", "patient")


def test_point_without_a_frame_of_reference_lies_on_its_frame(study, list_dicom_errors):
    dataset = pydicom.dcmread(path := study.write_multi_frame([6, 4, 2, 0]))
    del dataset.FrameOfReferenceUID
    dataset.save_as(path)
    study.add_case(path, landmarks=Landmarks(("a",), np.array([[1.0, 2, 5]])))
    study.run_export("dicom-sr")
    assert list_dicom_errors(study.output / "a.sr.dcm") == []
    region = read_groups(study.output / "a.sr.dcm")["a"].roi
    (reference,) = region.ContentSequence[0].ReferencedSOPSequence
    assert (reference.ReferencedSOPInstanceUID, reference.ReferencedFrameNumber) == (dataset.SOPInstanceUID, 3)
    np.testing.assert_array_equal(region.value, [[5.5, 2.5]])
