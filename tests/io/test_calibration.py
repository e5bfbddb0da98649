import csv
import shutil

import numpy as np
import pytest
import tifffile

from medseg_cli.core.calibration import get_calibration
from medseg_cli.core.errors import InputError
from medseg_cli.io.images import read_image
from medseg_cli.io.layout import find_annotated_cases
from medseg_cli.io.loaded_cases import read_case

DETECTOR = {"ImagerPixelSpacing": (0.25, 0.25)}
FACTOR = {"EstimatedRadiographicMagnificationFactor": 1.25}
DISTANCES = {"DistanceSourceToDetector": 1000, "DistanceSourceToPatient": 800}
PTS = "version: 1\n{unit}n_points: 2\n{{\n{points}\n}}\n"


def read_only_case(directory):
    (case,) = find_annotated_cases(directory).values()
    return read_case(case)


@pytest.mark.parametrize(
    ("attributes", "spacing", "calibration"),
    [
        ({}, 1, "none"),
        (FACTOR, 1, "none"),
        (DETECTOR, 0.25, "detector"),
        (DETECTOR | FACTOR, 0.2, "patient"),
        (DETECTOR | DISTANCES, 0.2, "patient"),
        (DETECTOR | DISTANCES | {"Modality": "DX"}, 0.2, "support"),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 1}, 0.25, "detector"),
        (DETECTOR | DISTANCES | {"DistanceSourceToPatient": 80}, 0.25, "detector"),
        (DETECTOR | DISTANCES | {"DistanceSourceToPatient": 0}, 0.25, "detector"),
        (DETECTOR | {"PixelSpacing": (0.25, 0.25)}, 0.25, "detector"),
        (DETECTOR | FACTOR | {"PixelSpacing": (0.25, 0.25)}, 0.2, "patient"),
        (DETECTOR | FACTOR | {"PixelSpacing": (0.21, 0.21)}, 0.21, "patient"),
        (FACTOR | {"PixelSpacing": (0.21, 0.21), "PixelSpacingCalibrationType": "FIDUCIAL"}, 0.21, "marker"),
        (FACTOR | {"PixelSpacing": (0.21, 0.21), "PixelSpacingCalibrationType": "GEOMETRY"}, 0.21, "patient"),
        (FACTOR | {"PixelSpacing": (0.25, 0.25)}, 0.25, "unknown"),
        (DISTANCES | {"PixelSpacing": (0.25, 0.25), "Modality": "CT"}, 0.25, "patient"),
        ({"ImagePlanePixelSpacing": (0.3, 0.3), "RTImageSID": 1500, "RadiationMachineSAD": 1000}, 0.2, "patient"),
    ],
)
def test_dicom_spacing_and_calibration(files, pixels, attributes, spacing, calibration):
    grid = read_image(files.write_dicom("a.dcm", pixels, **attributes)).grid
    assert (grid.spacing.tolist(), get_calibration(grid)) == (pytest.approx([spacing] * 2), calibration)


def test_magnification_does_not_move_world_coordinates(files, pixels, read_template):
    image_path = files.write_dicom("a.dcm", pixels, **DETECTOR, **FACTOR)
    path = files.write_text("a.mrk.json", {"markups": [{"controlPoints": [{"position": [4, 6, 0]}]}]})
    for case in (read_template(path, image_path), read_only_case(files.directory).annotation):
        assert case.landmarks.points.tolist() == [[24, 16]]


@pytest.mark.parametrize(
    ("options", "spacing", "calibration"),
    [
        ({"imagej": True, "resolution": (10, 5), "metadata": {"unit": "mm"}}, [0.2, 0.1], "manual"),
        ({"imagej": True, "resolution": (0.01, 0.01), "metadata": {"unit": "\\u00B5m"}}, [0.1, 0.1], "manual"),
        ({"imagej": True, "resolution": (10, 10), "metadata": {"unit": "mm", "yunit": "cm"}}, [1, 0.1], "manual"),
        ({"imagej": True, "resolution": (300, 300), "metadata": {"unit": "inch"}}, [1, 1], "none"),
        ({"imagej": True, "resolution": (10, 10), "metadata": {"unit": "pixel"}}, [1, 1], "none"),
        ({"resolution": (100, 100), "resolutionunit": "CENTIMETER"}, [1, 1], "none"),
        ({"ome": True, "metadata": {"PhysicalSizeX": 100, "PhysicalSizeY": 200}}, [0.2, 0.1], "patient"),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 0.1, "PhysicalSizeXUnit": "mm", "PhysicalSizeY": 200}},
            [0.2, 0.1],
            "patient",
        ),
        ({"ome": True}, [1, 1], "none"),
        (
            {"imagej": True, "resolution": (10, 5), "metadata": {"unit": "mm"}, "extratags": [(274, "H", 1, 6)]},
            [0.1, 0.2],
            "manual",
        ),
    ],
)
def test_tiff_calibration(files, pixels, options, spacing, calibration):
    tifffile.imwrite(files.get_path("a.tif"), pixels, **options)
    grid = read_image(files.get_path("a.tif")).grid
    assert (grid.spacing.tolist(), get_calibration(grid)) == (pytest.approx(spacing), calibration)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.dcm.pts", PTS.format(unit="", points="2 4\n15 6")),
        ("a.pts", PTS.format(unit="unit: mm\n", points="2 4\n15 6")),
        ("a.dcm.pts", PTS.format(unit="unit: px\n", points="5 11\n31 16")),
        ("a.pts", PTS.format(unit="", points="5 11\n31 16")),
        ("a.csv", "name,x_mm,y_mm\na,2,4\nb,15,6"),
        ("a.csv", "name,x (cm),y\na,0.2,0.4\nb,1.5,0.6"),
        ("a.csv", "name,x,y,unit\na,2,4,mm\nb,15,6,mm"),
        ("a.csv", " ,X,Y\n1,4,10\n2,30,15"),
        ("a.csv", " ,X (mm),Y (mm)\n1,2,4\n2,15,6"),
    ],
)
def test_points_in_stated_or_only_possible_unit(files, pixels, name, text):
    files.write_dicom("a.dcm", pixels, PixelSpacing=(0.4, 0.5))
    files.write_text(name, text)
    np.testing.assert_allclose(read_only_case(files.directory).annotation.landmarks.points, [[10, 4], [15, 30]])


@pytest.mark.parametrize(
    ("name", "text"), [("a.pts", PTS.format(unit="", points="2 4\n15 6")), ("a.csv", " ,X,Y\n1,2,4\n2,15,6")]
)
def test_points_of_ambiguous_unit_raise(files, pixels, name, text):
    files.write_dicom("a.dcm", pixels, PixelSpacing=(0.4, 0.5))
    files.write_text(name, text)
    with pytest.raises(InputError, match="pixels or a length"):
        read_only_case(files.directory)


def test_imagej_results_in_unit_of_tiff(files, pixels):
    tifffile.imwrite(files.get_path("a.tif"), pixels, imagej=True, resolution=(0.01, 0.01), metadata={"unit": "micron"})
    files.write_text("a.csv", " ,X,Y\n1,400,1000")
    np.testing.assert_allclose(read_only_case(files.directory).annotation.landmarks.points, [[10, 4]])


def test_tps_scale_is_spacing_of_its_specimen(files, pixels, caplog):
    for stem in "abc":
        files.write_raster(f"{stem}.png", pixels)
    scales = {"a": "SCALE=0.1\n", "b": "SCALE=0,25\n", "c": ""}
    files.write_text("all.tps", "".join(f"LM=1\n4 9\nIMAGE={stem}.png\n{line}" for stem, line in scales.items()))
    grids = [read_case(case).grid for case in find_annotated_cases(files.directory).values()]
    actual = [(grid.spacing[0], get_calibration(grid)) for grid in grids]
    assert actual == [(0.1, "manual"), (0.25, "manual"), (1, "none")]
    assert caplog.text.count("SCALE has no unit") == 1


def test_copy_of_slice_is_skipped(files, voxels):
    paths = files.write_series("ct", voxels)
    shutil.copy(paths[3], files.get_path("ct/copy"))
    np.testing.assert_array_equal(read_image(files.get_path("ct")).pixels, voxels)


def test_measure_reports_calibration_and_table_overrides_file(medseg, files, pixels):
    for stem, attributes in {"a": DETECTOR, "b": DETECTOR | FACTOR}.items():
        files.write_dicom(f"set/images/{stem}.dcm", pixels, **attributes)
        files.write_text(f"set/landmarks/{stem}.csv", "name,x,y\np,5,5\nq,25,5")
    definitions = files.write_text("d.toml", '[measurements]\nd = { distance = ["p", "q"] }')

    def measure_lengths(*options):
        result = medseg("measure", files.get_path("set"), "--define", definitions, "-j", 1, *options)
        rows = csv.DictReader(result.stdout.splitlines())
        return [(float(row["d"]), row["calibration"], "detector" in row["message"]) for row in rows]

    assert measure_lengths() == [(5, "detector", True), (4, "patient", False)]
    table = files.write_text("s.csv", "case,spacing\na,0.15")
    assert measure_lengths("--spacing", table) == [(3, "manual", False), (4, "patient", False)]
