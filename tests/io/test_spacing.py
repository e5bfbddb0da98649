import pytest

from medseg_cli.core.errors import InputError, UsageError
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.cases import find_cases
from medseg_cli.io.images import read_image
from medseg_cli.io.spacing import parse_spacing


def read_spacings(directory, option):
    sources = parse_spacing(str(option)).assign_to_sources(find_cases([directory]))
    grids = {source.stem: read_image(source).grid for source in sources}
    return {stem: (*grid.spacing.round(6).tolist(), grid.unit) for stem, grid in grids.items()}


@pytest.mark.parametrize(("text", "expected"), [("0.2", (0.2, 0.2)), ("0,2 mm", (0.2, 0.2)), ("0.2x0.3", (0.3, 0.2))])
def test_value_applies_only_to_images_without_spacing(files, pixels, text, expected):
    files.write_raster("a.png", pixels)
    files.write_dicom("b.dcm", pixels, PixelSpacing=(0.5, 0.5))
    assert read_spacings(files.directory, text) == {"a": (*expected, "mm"), "b": (0.5, 0.5, "mm")}


def test_single_value_keeps_aspect_ratio(files, pixels):
    files.write_dicom("a.dcm", pixels, PixelAspectRatio=(2, 1))
    assert read_spacings(files.directory, "0.2") == {"a": (0.4, 0.2, "mm")}


@pytest.mark.parametrize(
    "text",
    [
        "case,spacing\na,0.2\nb,",
        "Calibration\n;File;Spacing (mm)\n0;scans/A.png;0,2",
        "y,x,case\n0.2,0.2,a\n1,1,z",
        "case,spacing,unit\na,200,um",
    ],
)
def test_table_applies_by_case(files, pixels, text):
    for stem in "ab":
        files.write_raster(f"{stem}.png", pixels)
    assert read_spacings(files.directory, files.write_text("s.csv", text)) == {"a": (0.2, 0.2, "mm"), "b": (1, 1, "px")}


def test_spacing_does_not_move_template_points(files, pixels):
    files.write_raster("a.png", pixels)
    files.write_text("a.mrk.json", {"markups": [{"controlPoints": [{"position": [4, 6, 0]}]}]})
    (template,) = read_atlas(files.directory, spacing=parse_spacing("0.5"))
    assert (template.image.grid.spacing.tolist(), template.landmarks.points.tolist()) == ([0.5, 0.5], [[6, 4]])


@pytest.mark.parametrize("text", ["0", "-1", "1x1x1x1", "1e999", "fine", ""])
def test_invalid_value_is_usage_error(text):
    with pytest.raises(UsageError, match="--spacing"):
        parse_spacing(text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,0.2", "expected the columns"),
        ("case,spacing\na,1\na,2", "two spacings"),
        ("case,spacing\na,0,2", "more cells"),
    ],
)
def test_invalid_table_raises(files, text, cause):
    with pytest.raises(InputError, match=cause):
        parse_spacing(str(files.write_text("s.csv", text)))


def test_value_count_must_match_axis_count(files, pixels):
    files.write_raster("a.png", pixels)
    with pytest.raises(InputError, match="3 values, but the image has 2 axes"):
        read_spacings(files.directory, "1x1x2")


def test_table_overrides_stored_spacing(files, pixels):
    for stem in "ab":
        files.write_dicom(f"{stem}.dcm", pixels, PixelSpacing=(0.5, 0.25))
    table = files.write_text("s.csv", "case,spacing\na,0.2")
    assert read_spacings(files.directory, table) == {"a": (0.4, 0.2, "mm"), "b": (0.5, 0.25, "mm")}


def test_value_that_does_not_apply_logs_one_warning(files, pixels, caplog):
    for stem in "ab":
        files.write_dicom(f"{stem}.dcm", pixels, PixelSpacing=(0.5, 0.5))
    read_spacings(files.directory, "0.2")
    assert caplog.text.count("--spacing 0.2 is not applied") == 1
