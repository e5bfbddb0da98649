"""Random sequences of what people do to a study. Every state that they made can be restored, and all views agree."""

import json
import shutil
import tempfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from medseg_cli.core.runs import encode_runs
from medseg_cli.io.annotations import read_files
from medseg_cli.results.store import ResultStore

PATHS = st.sampled_from(["a.png", "b.png", "p/a.png", "q/a.png", "c.png", "a.tif", "d.tif"])
INDICES = st.integers(0, 11)
NAMES = st.sampled_from(["bone", "chip", "7"])
STROKE_COLUMNS = {"bone": 0, "chip": 7, "7": 14}  # in the last row, which no prediction reaches


@dataclass(frozen=True)
class Work:
    """What people have done to one image. `parts` holds the state and the pixels of each checked structure."""

    parts: dict = field(default_factory=dict)
    is_rejected: bool = False


def list_pixels(mask, is_flipped):
    return frozenset(np.flatnonzero(mask[:: -1 if is_flipped else 1]).tolist())


def list_masks(labels):
    return {labels.names[label]: labels.get_mask(label) for label in labels.present_ids}


class StudyMachine(RuleBasedStateMachine):
    """An image is identified by its seed. The model's pixel indices are those of the image before any flip."""

    def __init__(self, study, open_tab, kill_after):
        super().__init__()
        self.study, self.open_tab, self.kill_after = study, open_tab, kill_after
        self.images = {}  # seed and flip by input path
        self.cases = {}  # seed and flip by case id, as of the latest run
        self.detached_seeds, self.next_seed = [], 1
        self.work, self.notes = defaultdict(Work), {}
        self.snapshots = defaultdict(lambda: {"0": Work()})  # by seed and revision
        self.undo_stacks = defaultdict(list)
        self.user_contents, self.edited_ids, self.is_synchronised = [], set(), False
        self.copy_path, self.copied_labels = study.directory / "copy", {}

    def teardown(self):
        shutil.rmtree(self.study.directory)

    @initialize()
    def start_study(self):
        for path in ("a.png", "b.png"):
            self.write_image(path, restore=False)
        self.run_transfer(None, learn=False)
        self.tabs = [self.open_tab(self.study.results) for _ in range(2)]

    # Images and the atlas

    @rule(path=PATHS, restore=st.booleans())
    def write_image(self, path, restore):
        """Add or replace an image. `restore` brings back one that was replaced or removed."""
        seed = self.detached_seeds.pop() if restore and self.detached_seeds else self.next_seed
        self.next_seed += 1
        if path in self.images:
            self.detached_seeds.append(self.images[path][0])
        self.study.write_image(path, seed)
        self.images[path] = seed, False

    @rule(index=INDICES, path=PATHS, flip=st.booleans())
    def convert_image(self, index, path, flip):
        """Rename an image, or swap two. That may change their format, and the order of the rows."""
        old_path = sorted(self.images)[index % len(self.images)]
        (seed, is_flipped), displaced = self.images.pop(old_path), self.images.get(path)
        (self.study.directory / "scans" / old_path).unlink()
        for target, image in ((path, (seed, is_flipped != flip)), (old_path, displaced)):
            if image:
                self.study.write_image(target, *image)
                self.images[target] = image

    @precondition(lambda self: len(self.images) > 1)
    @rule(index=INDICES)
    def remove_image(self, index):
        path = sorted(self.images)[index % len(self.images)]
        self.detached_seeds.append(self.images.pop(path)[0])
        (self.study.directory / "scans" / path).unlink()

    @rule(height=st.integers(3, 6), ids=st.sampled_from([(1, 2), (2, 1), (7, 3)]), overlap=st.booleans())
    def change_atlas(self, height, ids, overlap):
        self.study.set_atlas(height, ids, overlap)

    # People

    @rule(index=INDICES, name=NAMES, width=st.integers(1, 6), tab_index=st.integers(0, 1))
    def paint_in_editor(self, index, name, width, tab_index):
        """A tab that has the case open does not reload it."""
        case_id, seed = self.select_case(index)
        stroke, pixels = self.build_stroke(case_id, name, width)
        if stroke and self.has_image(case_id):
            self.tabs[tab_index].paint_structure(case_id, name, added=stroke, reload=False)
            self.undo_stacks[seed].append((name, stroke, self.work[seed]))
            self.record_work(case_id, Work(self.work[seed].parts | {name: ("edited", pixels)}))

    @rule(index=INDICES)
    def undo_in_editor(self, index):
        case_id, seed = self.select_case(index)
        if self.undo_stacks[seed] and self.has_image(case_id):
            name, stroke, work = self.undo_stacks[seed].pop()
            self.tabs[0].paint_structure(case_id, name, removed=stroke)
            self.record_work(case_id, work)

    @rule(index=INDICES, route=st.sampled_from(["labels", "labelme"]), width=st.integers(1, 6))
    def edit_file(self, index, route, width):
        case_id, seed = self.select_case(index)
        stroke, pixels = self.build_stroke(case_id, "bone", width)
        is_new_state = all(work.parts.get("bone", (0, 0))[1] != pixels for work in self.snapshots[seed].values())
        if not (stroke and is_new_state) or case_id in self.edited_ids:
            return
        row, names = stroke[0] // 20, self.study.store.load_case(case_id).annotation.labels.names
        if route == "labels":
            label = next(label for label, name in names.items() if name == "bone")
            self.user_contents.append(self.study.paint_file(f"labels/{case_id}.png", label, row, slice(width)))
        else:
            self.user_contents.append(self.study.add_labelme_rectangle(case_id, width, row))
        self.undo_stacks[seed].clear()
        self.record_work(case_id, Work(self.work[seed].parts | {"bone": ("edited", pixels)}))
        self.edited_ids.add(case_id)

    @rule(index=INDICES, review=st.sampled_from(["accepted", "rejected", ""]), use_editor=st.booleans())
    def review_case(self, index, review, use_editor):
        case_id, seed = self.select_case(index)
        parts = {name: part for name, part in self.work[seed].parts.items() if part[0] == "edited"}
        if review == "accepted":
            parts = {name: ("accepted", pixels) for name, pixels in self.load_pixels(case_id).items()} | parts
        if use_editor and self.has_image(case_id):
            assert self.tabs[0].post_edit(case_id, review_state=review).status_code == 200
        else:
            self.study.store.set_review_state(case_id, review)
        self.undo_stacks[seed].clear()
        self.record_work(case_id, Work(parts, review == "rejected"))
        self.write_tables()

    @rule(index=INDICES, revision_index=INDICES)
    def restore_case(self, index, revision_index):
        case_id, seed = self.select_case(index)
        revision, work = list(self.snapshots[seed].items())[revision_index % len(self.snapshots[seed])]
        self.study.store.restore_case(case_id, revision)
        self.undo_stacks[seed].clear()
        self.record_work(case_id, work)
        self.write_tables()

    @rule(index=INDICES)
    def add_note(self, index):
        (case_id, seed), path = self.select_case(index), self.study.results / "summary.csv"
        header, *lines = path.read_text().splitlines()
        if not header.endswith(",note"):
            header, lines = f"{header},note", [f"{line}," for line in lines]
        note = self.notes[seed] = f"image {seed}"
        lines = [line + note if line.startswith(f"{case_id},") and line.endswith(",") else line for line in lines]
        path.write_text("\n".join([header, *lines, ""]))

    # Copies

    @rule()
    def copy_labels(self):
        self.write_tables()
        self.copied_labels = {path: path.read_bytes() for path in self.study.results.glob("labels/*.png")}

    @rule()
    def copy_old_labels_back(self):
        self.write_tables()
        for path, content in self.copied_labels.items():
            if path.stem in self.cases:
                path.write_bytes(content)
        self.write_tables()

    @rule(index=INDICES, name=NAMES, other_name=NAMES, route=st.sampled_from(["history", "corrections"]))
    def edit_two_copies_and_merge(self, index, name, other_name, route):
        case_id, seed = self.select_case(index)
        strokes = self.build_stroke(case_id, name, 5), self.build_stroke(case_id, other_name, 6)
        if not (strokes[0][0] and strokes[1][0] and self.has_image(case_id)):
            return
        self.write_tables()
        shutil.copytree(self.study.results, self.copy_path)
        self.tabs[0].paint_structure(case_id, name, added=strokes[0][0])
        self.record_work(case_id, Work(self.work[seed].parts | {name: ("edited", strokes[0][1])}))
        self.open_tab(self.copy_path).paint_structure(case_id, other_name, added=strokes[1][0])
        if route == "history":
            revision = ResultStore(self.copy_path).load_history(case_id).revisions[-1]
            self.snapshots[seed][revision.id] = self.read_work(case_id, ResultStore(self.copy_path))
            shutil.copytree(self.copy_path / route, self.study.results / route, dirs_exist_ok=True)
        else:
            shutil.copy(self.copy_path / route / f"{case_id}.h5", self.study.results / route)
        shutil.rmtree(self.copy_path)
        assert ("concurrent" in self.study.store.get_summary(case_id).message) == (name == other_name)
        self.work[seed] = Work(self.work[seed].parts | {other_name: ("edited", strokes[1][1])})
        if name == other_name:  # either version may be shown; a review resolves the conflict
            shown = self.load_pixels(case_id)[name]
            assert shown in (strokes[0][1], strokes[1][1])
            self.work[seed] = Work(self.work[seed].parts | {name: ("edited", shown)})
            self.review_case(index, "accepted", use_editor=False)
        self.undo_stacks[seed].clear()
        self.write_tables()

    @rule(name=st.sampled_from(["labels", "previews", "corrections", ".medseg/index", ".medseg"]))
    def lose_derived_files(self, name):
        self.run_transfer(None, learn=False)
        if (path := self.study.results / name).exists():
            self.user_contents = []
            (shutil.rmtree if path.is_dir() else Path.unlink)(path)
        if name != ".medseg" or len(self.cases) == len(self.images):
            self.run_transfer(None, learn=False)
        self.write_tables()

    # Runs

    @rule(index=st.none() | INDICES, learn=st.booleans())
    def run_transfer(self, index, learn):
        """Run on all images, or on one."""
        paths = sorted(self.images) if index is None else [sorted(self.images)[index % len(self.images)]]
        summaries = self.study.run_transfer(*paths, exports=["labelme", "coco"], learn=learn)
        scans = self.study.directory.resolve() / "scans"
        cases = {summary.case: self.images[str(Path(summary.source).relative_to(scans))] for summary in summaries}
        assert sorted(cases.values()) == sorted(self.images[path] for path in paths)
        assert {summary.status for summary in summaries} <= {"ok", "rejected"}
        self.cases = {case_id: (self.cases | cases)[case_id] for case_id in self.study.read_summary()}
        for tab in getattr(self, "tabs", ()):
            tab.documents.clear()
        self.undo_stacks.clear()
        self.edited_ids, self.is_synchronised = set(), True

    @rule(write_count=st.integers(0, 40), learn=st.booleans())
    def kill_transfer(self, write_count, learn):
        with self.kill_after(write_count):
            self.study.run_transfer(exports=["labelme", "coco"], learn=learn)
        self.run_transfer(None, learn)

    @rule(index=INDICES, write_count=st.integers(0, 10))
    def kill_editor(self, index, write_count):
        """The edit is saved whole or not at all."""
        case_id, seed = self.select_case(index)
        stroke, pixels = self.build_stroke(case_id, "chip", 4)
        if stroke and self.has_image(case_id):
            with self.kill_after(write_count):
                self.tabs[0].paint_structure(case_id, "chip", added=stroke)
            work = self.read_work(case_id)
            assert work in (self.work[seed], Work(self.work[seed].parts | {"chip": ("edited", pixels)}))
            self.undo_stacks[seed].clear()
            self.work[seed] = work
            self.write_tables()

    # Invariants

    @invariant()
    def check_work_is_kept_with_its_image(self):
        assert len({seed for seed, _ in self.cases.values()}) == len(self.cases)
        assert all(map(self.study.contains_file, self.user_contents))
        rows = self.study.read_summary()
        for case_id, (seed, _) in self.cases.items():
            assert self.read_work(case_id) == self.work[seed]
            assert rows[case_id].get("note", "") == self.notes.get(seed, "")

    @precondition(lambda self: self.is_synchronised)
    @invariant()
    def check_views_agree(self):
        results, summaries = self.study.results, self.study.store.list_cases()
        rows = [(case_id, row["status"], row["review_state"]) for case_id, row in self.study.read_summary().items()]
        assert [(summary.case, summary.status, summary.review_state) for summary in summaries] == rows
        cases = [self.study.store.load_case(summary.case) for summary in summaries]
        masks = {case.case_id: list_masks(case.annotation.labels) for case in cases}
        areas = {case.case_id: masks[case.case_id]["bone"].sum() for case in cases if case.summary.is_usable}
        assert self.study.read_areas() == areas
        coco = json.loads((results / "coco/annotations.json").read_text())
        bone_ids = {category["id"] for category in coco["categories"] if category["name"] == "bone"}
        assert [item["area"] for item in coco["annotations"] if item["category_id"] in bone_ids] == [*areas.values()]
        for case in (case for case in cases if case.summary.is_usable):
            label_paths = [results / f"labels/{case.case_id}.png", *results.glob(f"masks/{case.case_id}")]
            for paths in (label_paths, [results / f"labelme/{case.case_id}.json"]):
                np.testing.assert_equal(list_masks(read_files(paths, case.geometry).labels), masks[case.case_id])
            details = json.loads((results / f"previews/{case.case_id}.json").read_text())
            assert [row["size"] for row in details["structures"] if row["name"] == "bone"] == [areas[case.case_id]]

    # Helpers

    def select_case(self, index):
        case_id = sorted(self.cases)[index % len(self.cases)]
        return case_id, self.cases[case_id][0]

    def has_image(self, case_id):
        source = self.study.store.get_summary(case_id).source
        scans = self.study.directory.resolve() / "scans"
        return bool(source) and self.images.get(str(Path(source).relative_to(scans))) == self.cases[case_id]

    def load_pixels(self, case_id):
        masks = list_masks(self.study.store.load_case(case_id).annotation.labels)
        return {name: list_pixels(mask, self.cases[case_id][1]) for name, mask in masks.items()}

    def build_stroke(self, case_id, name, width):
        """Return the runs that extend a structure in the last row, and its pixels afterwards."""
        is_flipped, pixels = self.cases[case_id][1], self.load_pixels(case_id).get(name, frozenset())
        added = {300 + STROKE_COLUMNS[name] + offset for offset in range(width)} - pixels
        mask = np.isin(np.arange(320), list(added)).reshape(16, 20)[:: -1 if is_flipped else 1]
        return encode_runs(mask.astype(np.uint8)).get(1, np.empty(0)).tolist(), pixels | added

    def read_work(self, case_id, store=None):
        case = (store or self.study.store).load_case(case_id)
        parts = {
            name: (state, list_pixels(mask, self.cases[case_id][1]))
            for name, mask in list_masks(case.annotation.labels).items()
            if (state := case.history.parts["structure", name].state) != "predicted"
        }
        return Work(parts, case.summary.status == "rejected")

    def record_work(self, case_id, work):
        seed = self.cases[case_id][0]
        self.work[seed], self.is_synchronised = work, False
        self.edited_ids.discard(case_id)
        revisions = self.study.store.load_history(case_id).revisions
        if revisions := [revision for revision in revisions if revision.action != "cells"]:
            self.snapshots[seed].setdefault(revisions[-1].id, work)

    def write_tables(self):
        self.study.store.write_tables()
        self.edited_ids, self.is_synchronised = set(), True


def test_no_sequence_of_actions_loses_work_or_makes_views_disagree(
    create_study, open_tab, kill_after, run_machine, tmp_path
):
    run_machine(lambda: StudyMachine(create_study(Path(tempfile.mkdtemp(dir=tmp_path))), open_tab, kill_after))
