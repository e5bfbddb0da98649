import csv
import io
import random

import numpy as np
import PIL.Image
import pytest

from medseg_cli.core import affine
from medseg_cli.core.annotation import Landmarks
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.io import annotations, tables
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.formats.geometry import ImageGeometry
from medseg_cli.io.images import read_image
from medseg_cli.io.points import format_landmarks, read_point_table

FCSV = "# CoordinateSystem = {}\n# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
VOLUME_GEOMETRY = ImageGeometry("a", Grid((9, 9, 9), np.eye(4), "header"))


def build_fcsv(system, points):
    return FCSV.format(system) + "".join(f"n,{x},{y},{z},0,0,0,1,1,1,0,{x}{y},,\n" for x, y, z in points)


def build_markups(system, points, **fields):
    control_points = [{"label": f"F-{k}", "position": point} for k, point in enumerate(points)]
    return {"markups": [{"type": "Fiducial", "coordinateSystem": system, "controlPoints": control_points, **fields}]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,x,y\na,7.5,9\nb,20,3.25\n"),
        ("a.csv", "\ufeffName;X;Y\r\na;7,5;9\r\nb;20;3,25\r\n"),
        ("a.csv", 'name,x,y\na,"7,5",9\nb,20,"3,25"\n'),
        ("a.csv", "y, x, label, note\n9, 7.5, a, seen twice\n3.25, 20, b,\n"),
        ("a.csv", "Points of 3 May,,\n\nname,x (px),y (px)\n,,\na,7.5,9\n\nb,20,3.25\n"),
        ("a.csv", " ,Area,X,Y\n1,0,7.5,9\n2,0,20,3.25\n"),
        ("a.csv", "name,x,y,z\na,7.5,9,0\nb,20,3.25,0\n"),
        ("a.csv", "row,col\n9,7.5\n3.25,20\n"),
        ("a.csv", "a,7.5,9\nb,20,3.25\n"),
        ("a.csv", "7.5,9,a\n20,3.25,b\n"),
        ("a.csv", "1,7.5,9\n2,20,3.25\n"),
        ("a.csv", "7,5;9\n20;3,25\n"),
        ("a.csv", ",name,x,y\n0,a,7.5,9\n1,b,20,3.25\n,Total,27.5,12.25\n"),
        ("a.csv", "name,x,y\n,-,-\na,7.5,9\nb,20,3.25\n,27.5,12.25\n"),
        ("a.csv", " ,Label,X,Y\n1,a.png,7.5,9\n2,a.png,20,3.25\n3,Mean,13.75,6.125\n4,SD,8.8,4.1\n"),
        ("a.csv", "index,axis-0,axis-1\n0,9,7.5\n1,3.25,20\n"),
        ("a.csv", "name,pos_x,pos_y\ra,7.5,9\rb,20,3.25\r"),
        ("a.txt", "a 7,5 9,0\nb 20,0 3,25\n"),
        ("a.txt", "index\n2\n7.5 9\n20 3.25\n"),
        ("a.txt", "point\n2\n7.5 9\n20 3.25\n"),
        ("a.txt", "7.5  9\n20 3.25\n"),
        ("a.tsv", "name\tx\ty\na\t7.5\t9\nb\t2e1\t3.25\n"),
        ("a.pts", "version: 1\nn_points: 2\n{\n8.5 10\n21 4.25\n}\n"),
        (
            "a.tps",
            "LM=1\n1 1\nIMAGE=b.jpg\nLM=2\n7.5 20.\n20 25.75\nCURVES=1\nPOINTS=1\n1 1\nIMAGE=scan.jpg\nSCALE=0.1",
        ),
        ("a.fcsv", build_fcsv("RAS", [(-7.5, -9, 0), (-20, -3.25, 0)])),
        ("a.mrk.json", build_markups("LPS", [(7.5, 9, 0), (20, 3.25, 0)])),
    ],
)
def test_all_point_formats_give_equal_2d_indices(files, read_template, name, text):
    assert read_template(files.write_text(name, text)).landmarks.points.tolist() == [[9, 7.5], [3.25, 20]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,x,y,z\na,4,23,36\n"),
        ("a.csv", "4,23,36\n"),
        ("a.csv", "name,x (cm),y (cm),z (cm)\na,0.4,2.3,3.6\n"),
        ("a.csv", "name,x_voxel,y_voxel,z_voxel\na,3,3,2\n"),
        ("a.txt", "index\n1\n3 3 2\n"),
        ("a.txt", "point\n1\n4 23 36\n"),
        ("a.json", {"markups": [{"controlPoints": [{"position": [4, 23, 36], "positionStatus": "preview"}]}]}),
        ("a.fcsv", FCSV.format("LPS") + "n,4,23,36,0,0,0,1,1,1,0,a,,,1,0"),
        ("a.csv", "label,r,a,s,defined\na,-4,-23,36,1\n"),
        ("a.fcsv", build_fcsv("LPS", [(4, 23, 36)])),
        ("a.fcsv", build_fcsv("1", [(4, 23, 36)])),
        ("a.fcsv", build_fcsv("0", [(-4, -23, 36)])),
        ("a.fcsv", "n,-4,-23,36,0,0,0,1,1,1,0,a,,\n"),
        ("a.mrk.json", build_markups("RAS", [(-4, -23, 36)])),
        ("a.mrk.json", build_markups("LPS", [(4e3, 23e3, 36e3)], coordinateUnits=["um", "UCUM", "micrometer"])),
    ],
)
def test_all_point_formats_give_equal_3d_indices(files, read_template, voxels, name, text):
    image = files.write_volume("a.nrrd", voxels, (1, 2, 3), (10, 20, 30), [[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    np.testing.assert_allclose(read_template(files.write_text(name, text), image).landmarks.points, [[2, 3, 3]])


def test_slicer_points_on_a_radiograph_are_in_millimetres(files, read_template, pixels):
    image = files.write_dicom("a.dcm", pixels, PixelSpacing=(0.5, 0.25))
    assert read_template(
        files.write_text("a.json", build_markups("LPS", [(2, 3, 0)])), image
    ).landmarks.points.tolist() == [[6, 8]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "name,x,y\na,,\nb,1,2"),
        ("a.csv", "name,x,y\na,NA,NA\nb,1,2"),
        ("a.csv", "NaN,NaN\n1,2"),
        ("a.csv", "label,l,p,s,defined\na,0,0,0,0\nb,1,2,0,1"),
        ("a.tps", "LM=2\n-1 -1\n1 27"),
        ("a.fcsv", FCSV.format("LPS") + "n,0,0,0,0,0,0,1,1,1,0,a,,,0,0\nn,1,2,0,0,0,0,1,1,1,0,b,,,2,0"),
        ("a.json", {"markups": [{"controlPoints": [{"positionStatus": "missing"}, {"position": [1, 2, 0]}]}]}),
    ],
)
def test_undefined_point_is_nan(files, read_template, name, text):
    np.testing.assert_array_equal(
        read_template(files.write_text(name, text)).landmarks.points, [[np.nan, np.nan], [2, 1]]
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,x,y\na,1,2\na,3,4", "'a' is duplicated"),
        ("name,x,y\na,1,2\nb,50,4", r"'b' lies outside the 40 x 30 image, at index \(50.0, 4.0\)"),
        ("name,x,y\na,1,", "lacks a coordinate"),
        ("name,x,y\na,1,two", "'two' is not a number"),
        ("name,x,y\na,1,5,2,5", "more cells than the header"),
        ("name,x,y,z\na,1,2,9", "off the plane"),
        ("name,x (mm),y (mm)\na,1,2", "in mm"),
        ("name,down,across\na,1,2", "unknown"),
        ("3,4,5\n9,8,7", "add a header"),
        ("0,1\n9,8\n3,4", "add a header"),
        (",0,1\n0,9,8\n1,3,4", "add a header"),
        ("bone,side,x,y\na,left,1,2\nb,right,3,4", "both 'bone' and 'side'"),
        ("index\n3\n1 2\n3 4", "expected 3 lines"),
        pytest.param("name,x,y\n" + "a,1,2\n" * 20_000, "row count is over the limit", id="too many rows"),
        ("name,x,y\n", "no points"),
        ("", "no points"),
    ],
)
def test_invalid_point_table_raises(files, read_template, text, cause):
    with pytest.raises(InputError, match=rf"a\.csv: .*{cause}"):
        read_template(files.write_text("a.csv", text))


@pytest.mark.parametrize("seed", range(6))
def test_written_points_read_back(files, read_template, voxels, pixels, seed):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    image = (
        files.write_volume("a.mha", voxels, (1, 2, 3), (9, -8, 7), axes)
        if seed % 2
        else files.write_raster("a.png", pixels)
    )
    grid = read_image(image).grid
    names = ("=1+1", "<b>", 'a "b", c; d', "-x", "'=2", "007", "x", "Ünï 2")
    points = rng.uniform(0, 7, (len(names), grid.ndim))
    points[3] = np.nan
    files.get_path("a.csv").write_text(format_landmarks(Landmarks(names, points), grid))
    actual = read_template(files.get_path("a.csv"), image).landmarks
    assert actual.names == names
    np.testing.assert_allclose(actual.points, points, atol=1e-3)


def test_formula_text_is_escaped():
    text = tables.format_table(["a"], [["=1+1"], ["@x"], [" +1"], ["'-2"], [-2.5], [np.float32("nan"), None]])
    assert text.splitlines()[1:] == ["'=1+1", "'@x", "' +1", "''-2", "-2.5", ","]


def test_point_list_samples_agree_across_formats(samples_directory):
    def read_sample(name, geometry=VOLUME_GEOMETRY):
        return annotations.read_files([samples_directory / "points" / name], geometry).landmarks.points

    np.testing.assert_allclose(
        read_sample("Gorilla_template_LM1.fcsv"), read_sample("Gorilla_template_LM1.json"), atol=1e-3
    )
    np.testing.assert_allclose(read_sample("Skull_LMs.fcsv"), read_sample("low_res_skull_only_LM_LPS.csv"))
    assert affine.transform_points(VOLUME_GEOMETRY.volume_grid.index_to_world, read_sample("A_J_.mrk.json"))[
        0
    ].tolist() == [
        17.3914,
        11.5644,
        18.4718,
    ]
    raster_geometry = ImageGeometry("63001", Grid.from_shape((1, 1000, 1000)))
    assert read_sample("tongue.pts", raster_geometry)[0].tolist() == pytest.approx([672.85, 323.77])
    assert read_sample("tps-example.tps", raster_geometry)[0].tolist() == [891, 290]


@pytest.mark.parametrize(
    "text",
    [
        "landmark_name,x,y\nhip,1,2\nknee,3,4",
        ",x,y\nhip,1,2\nknee,3,4",
        "Unnamed: 0,Punkt,x,y,comment\n0,hip,1,2,sharp\n1,knee,3,4,faint",
        "id,file_name,LandmarkName,x,y\n7,a.png,hip,1,2\n8,a.png,knee,3,4",
        " ,Label,X,Y\n1,a.png:hip,1,2\n2,a.png:knee,3,4",
    ],
)
def test_name_column_is_detected(files, read_template, text):
    assert read_template(files.write_text("a.csv", text)).landmarks.names == ("hip", "knee")


def test_index_of_sorted_data_frame_identifies_points(files, read_template):
    assert read_template(files.write_text("a.csv", ",x,y\n1,3,4\n0,1,2")).landmarks.names == ("point 2", "point 1")


def test_coincident_and_collinear_points_are_valid(files, read_template):
    landmarks = read_template(files.write_text("a.csv", "hip,5,2\nknee,5,12\npatella,5,12\nankle,5,22")).landmarks
    assert landmarks.points.tolist() == [[2, 5], [12, 5], [12, 5], [22, 5]]


def test_table_with_confidence_column_reads_back(files, read_template):
    landmarks = Landmarks(("a", "b"), np.array([[2, 1], [np.nan, np.nan]]))
    text = format_landmarks(landmarks, Grid.from_shape((30, 40)), confidence=[0.75, np.nan])
    assert text == "name,x,y,confidence\na,1.0,2.0,0.75\nb,,,\n"
    np.testing.assert_array_equal(read_template(files.write_text("a.csv", text)).landmarks.points, landmarks.points)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ('a,"1,854.5",900', [1854.5, 900]),
        ('a,"1,854",900.5', [1854, 900.5]),
        ("a;1.854;900,5", [1854, 900.5]),
        ("a;1,854;900,125", [1.854, 900.125]),
        ("a;1\xa0854;1'900", [1854, 1900]),
        ("a,1.854,900", [1.854, 900]),
    ],
)
def test_thousands_separator_is_resolved_by_other_cells(files, rows, expected):
    table = read_point_table(files.write_text("a.csv", rows), Grid.from_shape((2000, 2000)))
    assert table.coordinates.tolist() == [expected]


@pytest.mark.parametrize("rows", ['a,"1,854",900', "a;1.854;900", "a\t1,854\t1,900"])
def test_unresolved_thousands_separator_raises(files, rows):
    with pytest.raises(ValueError, match=r"is ambiguous: it may be 1\.854 or 1854"):
        read_point_table(files.write_text("a.csv", rows), Grid.from_shape((2000, 2000)))


@pytest.mark.parametrize("seed", range(20))
def test_random_dialect_reads_exactly(files, seed):
    rng = random.Random(seed)
    names, delimiter = ("rib 1, left", "côte; 2", "L4"), rng.choice(",;\t|")
    coordinates = [[rng.randrange(4, 8000, 2) / 4 + 0.25 for _ in "xy"] for _ in names]
    decimal_separator, order = rng.choice(".,"), rng.sample(range(3), 3)
    rows = [[rng.choice([str.upper, str.lower])(title) for title in ("name", "x", "y")]]
    rows += [
        [name, *(str(value).replace(".", decimal_separator) for value in xy)]
        for name, xy in zip(names, coordinates, strict=True)
    ]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([["Scan 3 of 12"], *([row[i] for i in order] for row in rows)])
    table = read_point_table(
        files.write_text("a.csv", buffer.getvalue(), rng.choice(["utf-8-sig", "utf-16", "cp1252"]))
    )
    assert (tuple(table.names), table.coordinates.tolist()) == (names, coordinates)


def test_imagej_table_of_an_image_with_an_exif_orientation_is_ambiguous(tmp_path):
    (exif := PIL.Image.Exif())[0x0112] = 3
    PIL.Image.fromarray(np.eye(16, dtype=np.uint8) * 255).save(image_path := tmp_path / "a.jpg", exif=exif)
    (table_path := tmp_path / "a.csv").write_text(" ,X,Y\n1,2.5,3.5\n")
    with pytest.raises(InputError, match="which ImageJ ignores"):
        read_atlas(None, [(image_path, table_path)])
    table_path.write_text("name,x,y\napex,2,3\n")
    assert read_atlas(None, [(image_path, table_path)])[0].landmarks.points.tolist() == [[3, 2]]
