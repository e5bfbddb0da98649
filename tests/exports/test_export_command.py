import gzip

import numpy as np
import PIL.Image
import pydicom
import pytest
import SimpleITK as sitk

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.exports.registry import FORMATS, RESULT_FORMATS

LABELS = LabelMap(np.eye(30, 40, dtype=np.uint8), {1: "bone"})


def add_cases(study, *case_ids):
    for case_id in case_ids:
        study.add_case(study.write_png(f"{case_id}.png"), LABELS)


@pytest.mark.parametrize(
    ("arguments", "expected_ids"),
    [
        ("", "accepted corrected doubtful plain"),
        ("--status ok", "accepted corrected plain"),
        ("--status review --status rejected", "doubtful rejected"),
        ("--review-state accepted --review-state corrected", "accepted corrected"),
        ("--status ok --review-state unreviewed", "plain"),
    ],
)
def test_filters_select_cases(study, arguments, expected_ids):
    add_cases(study, "plain", "accepted", "corrected", "rejected")
    study.add_case(study.write_png("doubtful.png"), LABELS, review_reason="unusual pose")
    for state in ("accepted", "rejected"):
        study.store.set_review_state(state, state)
    study.store.save_correction("corrected", Annotation(LabelMap(1 - LABELS.ids, LABELS.names)))
    assert f"left out {5 - len(expected_ids.split())} of 5 cases" in study.run_export("imagej", *arguments.split())
    assert study.list_exported_files() == [f"{case_id}.zip" for case_id in expected_ids.split()]


def test_repeated_export_follows_file_edits_and_rejections(study, contents, monkeypatch):
    monkeypatch.undo()  # use a child process
    add_cases(study, "a", "b")
    study.run_export("itksnap")
    PIL.Image.fromarray(1 - LABELS.ids).save(study.store.directory / "labels/a.png")
    study.store.set_review_state("b", "rejected")
    results_before = contents(study.store.directory)
    study.run_export("itksnap")
    assert study.list_exported_files() == ["a.labels.txt", "a.nii.gz"]
    np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(study.output / "a.nii.gz"))[0], 1 - LABELS.ids)
    assert contents(study.store.directory) == results_before


@pytest.mark.parametrize("is_exported_before", [False, True])
@pytest.mark.parametrize(
    ("format_name", "name"), [("labelme", "a.png"), ("coco", "annotations.json"), ("nnunet", "labelsTr/a.png")]
)
def test_foreign_or_modified_file_is_not_replaced(study, format_name, name, is_exported_before):
    add_cases(study, "a")
    if is_exported_before:
        study.run_export(format_name)
    (study.output / name).parent.mkdir(parents=True, exist_ok=True)
    (study.output / name).write_text("user content")
    error = study.run_export(format_name, status=1)
    assert f"{name}: not replaced" in error and error.count("\n") == 1
    assert (study.output / name).read_text() == "user content"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("results --to stl -o export", "stl cannot hold 2D results; use labelme or"),
        ("results --to coco -o export --review-state accepted", "none of its 1 cases matches"),
        ("scans --to coco -o export", "is not a result directory"),
        ("results --to itksnap -o results", "belongs to the results"),
        ("results --to itksnap -o results/labels", "belongs to the results"),
        ("results --to itksnap -o scans", "holds the input images"),
        ("results --to itksnap -o scans/a.png", "is a file"),
    ],
)
def test_wrong_usage_is_one_line_and_writes_nothing(study, medseg, monkeypatch, arguments, message):
    add_cases(study, "a")
    monkeypatch.chdir(study.directory)
    paths_before = set(study.directory.rglob("*"))
    error = medseg("export", *arguments.split(), status=2).stderr
    assert message in error and error.count("\n") == 1
    assert set(study.directory.rglob("*")) == paths_before


def test_case_without_the_required_part_fails(study):
    add_cases(study, "a")
    assert "a: has no landmarks, which tps requires" in study.run_export("tps", status=1)
    assert study.list_exported_files() == []


def test_only_dicom_objects_carry_patient_tags(study):
    study.add_case(study.write_dicom(PatientID="PATIENT-0042"), LABELS, Landmarks(("p",), np.ones((1, 2))))
    for name in (name for name, export_format in FORMATS.items() if 2 in export_format.ndims):
        study.run_export(name)
    assert [name for name in study.list_exported_files() if b"PATIENT-0042" in read_content(study.output / name)] == [
        "a.dcm",
        "a.sr.dcm",
    ]


def read_content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def test_result_directory_holds_the_same_files_as_an_export(study, contents):
    format_names = [name for name in RESULT_FORMATS if 2 in FORMATS[name].ndims]
    study.add_case(study.write_png(), LABELS, Landmarks(("p",), np.ones((1, 2))), exports=format_names)
    study.store.write_tables()
    for name in format_names:
        study.output = study.directory / name
        study.run_export(name)
        assert contents(study.output) == contents(study.store.directory / name)


def test_final_format_holds_only_ok_cases_and_loses_those_that_no_longer_qualify(study):
    study.add_case(study.write_dicom("a.dcm"), LABELS)
    study.add_case((study.directory / "scans/a.dcm").copy(study.directory / "scans/copy.dcm"), LABELS)
    study.add_case(study.write_dicom("flagged.dcm"), LABELS, review_reason="unusual pose")
    study.add_case(study.write_dicom("knee.dcm"), LABELS, review_reason="other anatomy", is_other_anatomy=True)
    study.run_export("dicom-seg", "--status", "ok", "--status", "review")
    assert study.list_exported_files() == ["a.dcm", "flagged.dcm"]
    reasons = "1 with status duplicate, 1 with status other-anatomy, 1 with status review"
    assert f"left out 3 of 4 cases: {reasons}" in study.run_export("dicom-seg")
    assert study.list_exported_files() == ["a.dcm"]
    study.store.set_review_state("a", "rejected")
    assert "1 with status rejected" in study.run_export("dicom-seg", status=2)
    assert study.list_exported_files() == []


def test_corrected_selects_a_case_only_once_every_part_is_checked(study):
    ids = np.repeat([[1, 0, 2, 0]], 10, axis=1).repeat(30, axis=0).astype(np.uint8)
    study.add_case(study.write_dicom(), LabelMap(ids.copy(), {1: "edited", 2: "predicted"}))
    ids[:, 10] = 1
    study.store.save_correction("a", Annotation(LabelMap(ids, {1: "edited", 2: "predicted"})))
    assert "review state partly-corrected" in study.run_export("dicom-seg", "--review-state", "corrected", status=2)
    study.store.set_review_state("a", "accepted")
    study.run_export("dicom-seg", "--review-state", "corrected")
    segments = pydicom.dcmread(study.output / "a.dcm").SegmentSequence
    assert [segment.SegmentAlgorithmType for segment in segments] == ["SEMIAUTOMATIC", "AUTOMATIC"]


def test_surface_without_a_spacing_is_refused(study):
    storage_class = pydicom.uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    path = study.write_dicom(shape=(8, 10, 12), SOPClassUID=storage_class, Modality="OT", ImagerPixelSpacing=None)
    study.add_case(path, study.create_labels((8, 10, 12)))
    assert "has no spacing, but stl is in millimetres" in study.run_export("stl", status=1)
