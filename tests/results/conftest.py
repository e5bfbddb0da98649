"""A study of tiny images and a stand-in method, with which a run takes milliseconds."""

import csv
import json
import shutil
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis.stateful import run_state_machine_as_test

from medseg_cli.core import atomic
from medseg_cli.core.annotation import LabelMap, Landmarks, Template
from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Image
from medseg_cli.core.result import Pose, Result
from medseg_cli.core.settings import select_settings
from medseg_cli.core.settings.load import load_settings
from medseg_cli.io.atlas import write_template
from medseg_cli.methods.template_cases import apply_template_annotation
from medseg_cli.pipeline import transfer, workers
from medseg_cli.pipeline.cases import find_inputs
from medseg_cli.pipeline.templates import AtlasInputs
from medseg_cli.pipeline.workers import Failure, Workers
from medseg_cli.results.store import ResultStore
from medseg_cli.server.app import create_app
from medseg_cli.server.editor import Editor
from medseg_cli.server.result_workspace import ResultWorkspace

SHAPE = (16, 20)
TRUNCATED_SEED = 100


def create_pixels(seed):
    pixels = np.random.default_rng(seed).integers(1, 255, SHAPE, np.uint8)
    pixels[0, 0] = seed
    return pixels


class ShiftMethod:
    """Shifts the first complete template to the right by the image's first pixel modulo 4."""

    model_kind = None
    cohort_size = 0

    def __init__(self, settings):
        self.model_settings = self.prediction_settings = select_settings(settings, "transfer.optimiser")

    def fit_model(self, templates, cohort, map=map):
        return templates

    def create_predictor(self, templates):
        def predict_annotation(image, priors):
            template = next(template for template in templates if template.labels and template.landmarks)
            shift, labels, landmarks = int(image.pixels[0, 0]) % 4, template.labels, template.landmarks
            layers = [np.roll(layer, shift, axis=1) for layer in labels.layers]
            padding = ((0, 0), (0, max(0, image.grid.shape[1] - layers[0].shape[1])))
            names = {label: name for item in templates if item.labels for label, name in item.labels.names.items()}
            result = Result(
                0.75,
                labels=LabelMap.from_layers(
                    [np.pad(layer, padding)[:, : image.grid.shape[1]] for layer in layers], names
                ),
                structure_confidence=dict.fromkeys(names, 0.75),
                landmarks=Landmarks(landmarks.names, landmarks.points + np.array([0, shift])),
                landmark_confidence=np.full(len(landmarks.names), 0.75),
                landmark_missing=np.zeros(len(landmarks.names), bool),
                pose=Pose(90.0, 1.5, mirrored=True),
                truncated_ids=(1,) if image.pixels[0, 0] == TRUNCATED_SEED else (),
            )
            return apply_template_annotation(result, image, templates)

        return predict_annotation


@dataclass(frozen=True)
class InlineWorkers(Workers):
    """Runs each item in the calling thread, without the cost of a fork."""

    def map_isolated(self, function, items, label=""):
        for item in items:
            try:
                yield item, function(item)
            except InputError as error:
                yield item, Failure(str(error))


class Study:
    """`scans/` and `results/` in one directory."""

    def __init__(self, directory):
        self.directory, self.results = directory, directory / "results"
        self.store = ResultStore(self.results)
        self.set_atlas()

    def set_atlas(self, height=4, ids=(1, 2), overlap=False):
        """A rectangle `bone` of `height` x 8 pixels and a 2 x 2 `chip`, half of which covers it with `overlap`."""
        bone, chip = np.zeros((2, *SHAPE), np.uint8)
        bone[4 : 4 + height, 2:10] = ids[0]
        chip[(slice(3, 5) if overlap else slice(12, 14)), 4:6] = ids[1]
        labels = LabelMap.from_layers([bone, chip], dict(sorted(zip(ids, ("bone", "chip"), strict=True))))
        landmarks = Landmarks(("top", "tip"), np.array([[4.0, 2], [4 + height, 9]]))
        self.templates = [Template("template", Image.from_pixels(create_pixels(200)), labels, landmarks)]
        shutil.rmtree(self.directory / "atlas", ignore_errors=True)
        write_template(self.directory / "atlas", self.templates[0])

    def write_image(self, name, seed, is_flipped=False):
        (path := self.directory / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(create_pixels(seed)[:: -1 if is_flipped else 1]).save(path)
        return path

    def run_transfer(self, *names, exports=(), settings=None, learn=False, **options):
        """`learn` adds `--atlas results`."""
        atlas_paths = [self.directory / "atlas", *([self.results] if learn else [])]
        paths = [self.directory / "scans" / name for name in names or [""]]
        return transfer.transfer_annotations(
            AtlasInputs(atlas_paths, output_directory=self.results),
            find_inputs(paths, self.results),
            self.results,
            settings=load_settings(flags=settings),
            exports=exports,
            workers=InlineWorkers(),
            **options,
        )

    def read_table(self, name):
        with (self.results / name).open(newline="", encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def read_summary(self):
        return {row["case"]: row for row in self.read_table("summary.csv")}

    def read_areas(self, name="bone"):
        return {row["case"]: float(row["area"]) for row in self.read_table("measurements.csv") if row["name"] == name}

    def read_pixels(self, name):
        return np.array(PIL.Image.open(self.results / name))

    def paint_file(self, name, value, rows=slice(0, 1), columns=slice(10, 20)):
        """Paint a rectangle into a label file as an image editor does, and return the file's new content."""
        pixels = self.read_pixels(name)
        pixels[rows, columns] = value
        PIL.Image.fromarray(pixels).save(self.results / name)
        return (self.results / name).read_bytes()

    def add_labelme_rectangle(self, case_id, width, row=15):
        path = self.results / f"labelme/{case_id}.json"
        document = json.loads(path.read_text())
        document["shapes"].append({"label": "bone", "shape_type": "rectangle", "points": [[0, row], [width, row + 1]]})
        path.write_text(json.dumps(document))
        return path.read_bytes()

    def contains_file(self, content):
        return any(path.is_file() and path.read_bytes() == content for path in self.results.rglob("*"))


class EditorTab:
    """The editor's API, as one browser tab uses it: an edit names the revision that the tab last saw."""

    def __init__(self, workspace):
        self.workspace, self.documents = workspace, {}
        self.client = create_app(Editor(workspace), "secret").test_client()
        self.client.environ_base["HTTP_AUTHORIZATION"] = "Bearer secret"

    def open_case(self, case_id):
        self.documents[case_id] = self.client.get("/api/case", query_string={"case": case_id}).json
        return {part["name"]: part for part in self.documents[case_id]["parts"]}

    def post_edit(self, case_id, *changes, reload=True, **fields):
        if reload or case_id not in self.documents:
            self.open_case(case_id)
        document = self.documents[case_id]
        body = {"image_digest": document["image"]["digest"], "revision": document["revision"], "changes": changes}
        return self.client.post("/api/edits", query_string={"case": case_id}, json=body | fields)

    def paint_structure(self, case_id, name, added=(), removed=(), draft=None, **options):
        change = {"kind": "structure", "name": name, "added": added, "removed": removed, "draft": draft}
        response = self.post_edit(case_id, change, **options)
        assert response.status_code == 200, response.text
        return response.json


@pytest.fixture
def open_tab(monkeypatch):
    """The tests write the tables themselves, instead of a timer."""
    monkeypatch.setattr(ResultWorkspace, "_schedule_tables", lambda self: None)
    return lambda target: EditorTab(ResultWorkspace(target) if isinstance(target, Path) else target)


@pytest.fixture
def kill_after():
    """Return a context in which the file write that follows `write_count` others ends the action, as a kill does."""

    @contextmanager
    def limit_writes(write_count):
        writes, replace_atomically = iter(range(write_count)), atomic.replace_atomically

        def interrupt_write(path):
            if next(writes, None) is None:
                raise KeyboardInterrupt
            return replace_atomically(path)

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(atomic, "replace_atomically", interrupt_write)
            yield

    return limit_writes


@pytest.fixture
def run_machine(request):
    def run_examples(create_machine):
        run_state_machine_as_test(
            create_machine,
            settings=settings(
                max_examples=request.config.getoption("--stateful-examples"),
                stateful_step_count=20,
                derandomize=True,
                phases=[Phase.generate],  # shrinking takes minutes
                report_multiple_bugs=False,
                database=None,
                deadline=None,
                suppress_health_check=list(HealthCheck),
            ),
        )

    return run_examples


@pytest.fixture
def create_study(monkeypatch):
    monkeypatch.setattr(transfer, "get_method", ShiftMethod)
    monkeypatch.setattr(workers, "Workers", InlineWorkers)
    return Study


@pytest.fixture
def study(create_study, tmp_path):
    """Two finished cases, `a` and `b`, with a labelme export."""
    study = create_study(tmp_path)
    study.write_image("a.png", 1)
    study.write_image("b.png", 2)
    study.run_transfer(exports=["labelme"])
    return study
