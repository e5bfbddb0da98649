"""The guards and the atlas's files, through Flask's test client."""

import json

import numpy as np
import pytest

from medseg_cli.core.errors import UsageError
from medseg_cli.core.image import Image
from medseg_cli.core.settings import Settings
from medseg_cli.history.views import CaseViews
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.cases import find_cases
from medseg_cli.server.app import create_app
from medseg_cli.server.atlas_workspace import AtlasWorkspace
from medseg_cli.server.editor import Editor


def create_client(workspace):
    client = create_app(Editor(workspace), "secret").test_client()
    client.environ_base["HTTP_AUTHORIZATION"] = "Bearer secret"
    return client


def post_changes(client, *changes, case_id="a", **overrides):
    case = client.get("/api/case", query_string={"case": case_id}).json
    body = {"image_digest": case["image"]["digest"], "revision": case["revision"], "changes": changes} | overrides
    return client.post("/api/edits", query_string={"case": case_id}, json=body)


def build_structure_change(name, added=(), removed=()):
    return {"kind": "structure", "name": name, "added": added, "removed": removed}


def read_areas(directory):
    return {
        template.name: {name: int(template.labels.get_mask(id_).sum()) for id_, name in template.labels.names.items()}
        for template in read_atlas(directory)
    }


@pytest.fixture
def client(open_atlas):
    return create_client(open_atlas())


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Bearer sécret"])
def test_every_route_requires_the_token(client, authorization):
    rules = [rule for rule in client.application.url_map.iter_rules() if rule.endpoint != "static"]
    statuses = {
        client.open(f"{rule.rule}?case=a", method=method, headers={"Authorization": authorization}).status_code
        for rule in rules
        for method in rule.methods
    }
    assert statuses == {403}


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "127.0.0.1:8750"}, 200),
        ({"Host": "other.invalid:8750"}, 400),
        ({"Host": "localhost.other.invalid"}, 400),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin_must_be_this_server(client, headers, expected_status):
    assert client.get("/api/cases", headers=headers).status_code == expected_status


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [("/api/pixels?case=../scans/a", 400), ("/api/case?case=", 400), ("/static/../app.py", 404), ("/scans/a.png", 404)],
)
def test_only_cases_and_static_files_are_served(client, path, expected_status):
    response = client.get(path)
    assert (response.status_code, response.mimetype) == (expected_status, "text/plain")


@pytest.mark.parametrize(
    "change",
    [
        build_structure_change("bone", [5]),
        build_structure_change("bone", [9, 5]),
        build_structure_change("bone", [0, 8001]),
        build_structure_change("two\nlines", [0, 5]),
        {"kind": "landmark", "name": "apex", "point": [1, 2]},
    ],
)
def test_invalid_change_is_refused_and_writes_nothing(client, tmp_path, change):
    assert post_changes(client, change).status_code == 400
    assert [path.name for path in (tmp_path / "atlas").iterdir()] == [".editor"]


def test_edit_of_a_replaced_image_is_refused(client):
    response = post_changes(client, build_structure_change("bone", [0, 5]), image_digest="outdated")
    assert (response.status_code, response.text) == (400, "a: the image has been replaced, so the edit was not applied")


def test_structure_names_stay_text_in_file_names_and_tables(client, tmp_path):
    names = ["../../outside", "=1+1", "a/b", ".hidden"]
    post_changes(client, *(build_structure_change(name, [0, 10 + index]) for index, name in enumerate(names)))
    assert read_areas(tmp_path / "atlas") == {"a": dict(zip(names, range(10, 14), strict=True))}
    assert not list(tmp_path.rglob("outside*"))


def test_interrupted_save_is_completed_by_the_next_server(open_atlas, client, tmp_path, monkeypatch):
    def raise_disk_full(*arguments):
        raise OSError("disk full")

    with monkeypatch.context() as patch:
        patch.setattr(CaseViews, "write_files", raise_disk_full)
        assert post_changes(client, build_structure_change("bone", [0, 5])).status_code == 500
    open_atlas()
    assert read_areas(tmp_path / "atlas") == {"a": {"bone": 5}}


def test_cleared_case_leaves_a_valid_atlas(client, tmp_path):
    for case_id in "ab":
        post_changes(client, build_structure_change("bone", [0, 5]), case_id=case_id)
    post_changes(client, build_structure_change("bone", removed=[0, 5]))
    assert read_areas(tmp_path / "atlas") == {"b": {"bone": 5}}
    response = client.post("/api/catalog/remove", json={"kind": "structure", "name": "bone"})
    assert response.text == "the structure 'bone' is still used in b; delete it there first"


def test_rename_reaches_overlapping_structures_and_keeps_the_colour(client, tmp_path):
    post_changes(client, build_structure_change("lung", [0, 20]), build_structure_change("rib", [10, 25]))
    client.post("/api/catalog/set", json={"kind": "structure", "name": "lung", "color": "#123456"})
    response = client.post("/api/catalog/rename", json={"kind": "structure", "name": "lung", "new_name": "left lung"})
    assert response.json[0] == {"kind": "structure", "name": "left lung", "color": "#123456"}
    assert read_areas(tmp_path / "atlas") == {"a": {"left lung": 20, "rib": 15}}


def test_existing_annotation_files_are_preserved(open_atlas, tmp_path):
    open_atlas()
    atlas, original_text = tmp_path / "atlas", "name,x,y,note\napex,1,2,checked\n"
    (tmp_path / "scans").copy(atlas / "images")
    (atlas / "landmarks").mkdir()
    (atlas / "landmarks/a.csv").write_text(original_text)
    shapes = [{"label": "apex", "shape_type": "point", "points": [[3, 4]]}]
    (atlas / "landmarks/b.json").write_text(json.dumps({"shapes": shapes, "imagePath": "b.png"}))
    client, change = create_client(open_atlas()), {"kind": "landmark", "name": "apex", "point": [0, 7, 8]}

    assert post_changes(client, change).status_code == 200
    assert [path.read_text() for path in atlas.glob("archive/*/landmarks/a.csv")] == [original_text]
    assert post_changes(client, change, case_id="b").text.endswith("b.json: is read-only in the editor")


def test_other_image_with_a_template_stem_is_a_separate_case(open_atlas, client, write_scan):
    post_changes(client, build_structure_change("bone", [0, 5]))
    assert list(open_atlas().sources) == ["a", "b"]
    write_scan("a", Image.from_pixels(np.eye(80, 100, dtype=np.uint8)))
    statuses = {summary.case: summary.status for summary in open_atlas().list_cases()}
    assert statuses == {"a": "annotated", "a_2": "new", "b": "new"}


def test_prediction_transfers_the_other_cases_through_a_hint(hands, tmp_path):
    truth = read_atlas(hands / "truth")[1]
    workspace = AtlasWorkspace((hands / "atlas").copy(tmp_path / "atlas"), find_cases([hands / "truth"]), Settings())
    hint = {"kind": "landmark", "name": truth.landmarks.names[0], "point": [0, *truth.landmarks.points[0]]}
    unknown_hint = {"kind": "landmark", "name": "unknown", "point": [0, 1, 1]}
    response = create_client(workspace).post(
        "/api/registration", query_string={"case": truth.name}, json={"landmarks": [hint, unknown_hint]}
    )
    points = np.array([part["point"][1:] for part in response.json if part["kind"] == "landmark"])
    errors = np.linalg.norm(points - truth.landmarks.points, axis=1)
    assert errors[0] < 0.01 and np.median(errors) < 2


def test_unrelated_directory_is_refused_as_an_atlas(open_atlas, tmp_path):
    (tmp_path / "scans").copy(tmp_path / "atlas")
    with pytest.raises(UsageError, match="has no images/"):
        open_atlas()
