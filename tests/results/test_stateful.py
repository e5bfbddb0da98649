"""Random sequences of what users do to a study, checked against a model of what they expect."""

import json
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from medseg_cli.core.annotation import Annotation, LabelMap
from medseg_cli.io.annotations import read_files

PATHS = st.sampled_from(["a.png", "b.png", "p/a.png", "q/a.png", "c.png"])
INDICES = st.integers(0, 11)


class StudyMachine(RuleBasedStateMachine):
    """An image is identified by its seed. `reviewed_bones` holds the mask that a person made or accepted for it."""

    def __init__(self, study):
        super().__init__()
        self.study, self.height = study, 4
        self.seeds = {}  # by input path
        self.case_seeds = {}  # by case id, as of the latest run
        self.detached_seeds, self.next_seed = [], 1
        self.reviewed_bones, self.rejected_seeds, self.notes = {}, set(), {}
        self.user_contents, self.edited_ids = [], set()
        self.is_synchronised = False

    @initialize()
    def start_study(self):
        for path in ("a.png", "b.png"):
            self.write_image(path, restore=False)
        self.run_transfer(None, learn=False)

    @rule(path=PATHS, restore=st.booleans())
    def write_image(self, path, restore):
        """Add or replace an image. `restore` brings back one that was replaced or removed."""
        seed = self.detached_seeds.pop() if restore and self.detached_seeds else self.next_seed
        self.next_seed += 1
        if path in self.seeds:
            self.detached_seeds.append(self.seeds[path])
        self.study.write_image(path, seed)
        self.seeds[path] = seed

    @rule(index=INDICES, path=PATHS)
    def move_image(self, index, path):
        old_path = sorted(self.seeds)[index % len(self.seeds)]
        seed, displaced_seed = self.seeds.pop(old_path), self.seeds.get(path)
        (self.study.directory / "scans" / old_path).unlink()
        for target, target_seed in ((path, seed), (old_path, displaced_seed)):
            if target_seed:
                self.study.write_image(target, target_seed)
                self.seeds[target] = target_seed

    @precondition(lambda self: len(self.seeds) > 1)
    @rule(index=INDICES)
    def remove_image(self, index):
        path = sorted(self.seeds)[index % len(self.seeds)]
        self.detached_seeds.append(self.seeds.pop(path))
        (self.study.directory / "scans" / path).unlink()

    @rule(height=st.integers(3, 6), ids=st.sampled_from([(1, 2), (2, 1), (7, 3)]), overlap=st.booleans())
    def change_atlas(self, height, ids, overlap):
        self.height = height
        self.study.set_atlas(height, ids, overlap)

    @rule(index=INDICES, route=st.sampled_from(["labels", "labelme", "editor"]), width=st.integers(1, 20))
    def correct_case(self, index, route, width):
        """Add pixels to the last row of `bone`."""
        case_id = self.select_case(index)
        case = self.study.store.load_case(case_id)
        labels, label = case.annotation.labels, get_bone_id(case.annotation.labels)
        bone = labels.get_mask(label)
        if bone[15, width - 1] or (route != "editor" and case_id in self.edited_ids):
            return
        bone[15, :width] = True
        if route == "labels":
            self.user_contents.append(self.study.paint_file(f"labels/{case_id}.png", label, 15, slice(width)))
        elif route == "labelme":
            self.user_contents.append(self.study.add_labelme_rectangle(case_id, width))
        else:
            indices = {other: np.flatnonzero(labels.get_mask(other)) for other in labels.names}
            edited = LabelMap.from_pixel_indices(indices | {label: np.flatnonzero(bone)}, bone.shape, labels.names)
            self.study.store.save_correction(case_id, Annotation(edited, case.annotation.landmarks), case.revision)
        self.edited_ids.add(case_id)
        self.reviewed_bones[self.case_seeds[case_id]] = bone
        self.rejected_seeds.discard(self.case_seeds[case_id])
        self.is_synchronised = False

    @rule(index=INDICES, accept=st.booleans())
    def review_case(self, index, accept):
        case_id = self.select_case(index)
        seed, previous_state = self.case_seeds[case_id], self.study.store.get_summary(case_id).review_state
        labels = self.study.store.set_review_state(case_id, "accepted" if accept else "rejected").annotation.labels
        if accept:
            self.rejected_seeds.discard(seed)
            self.reviewed_bones.setdefault(seed, labels.get_mask(get_bone_id(labels)))
        else:
            self.rejected_seeds.add(seed)
            if previous_state == "accepted":
                del self.reviewed_bones[seed]
        self.study.store.write_tables()
        self.edited_ids, self.is_synchronised = set(), True

    @rule(index=INDICES)
    def add_note(self, index):
        case_id, path = self.select_case(index), self.study.results / "summary.csv"
        header, *lines = path.read_text().splitlines()
        if not header.endswith(",note"):
            header, lines = f"{header},note", [f"{line}," for line in lines]
        note = f"image {self.case_seeds[case_id]}"
        lines = [line + note if line.startswith(f"{case_id},") and line.endswith(",") else line for line in lines]
        path.write_text("\n".join([header, *lines, ""]))
        self.notes[self.case_seeds[case_id]] = note

    @rule(index=st.none() | INDICES, learn=st.booleans())
    def run_transfer(self, index, learn):
        """Run on all images, or on one."""
        paths = sorted(self.seeds) if index is None else [sorted(self.seeds)[index % len(self.seeds)]]
        summaries = self.study.run_transfer(*paths, exports=["labelme", "coco"], learn=learn)
        scans = self.study.directory.resolve() / "scans"
        new_seeds = {summary.case: self.seeds[str(Path(summary.source).relative_to(scans))] for summary in summaries}
        assert sorted(new_seeds.values()) == sorted(self.seeds[path] for path in paths)
        assert {summary.status for summary in summaries} <= {"ok", "rejected"}
        self.case_seeds = {case_id: (self.case_seeds | new_seeds)[case_id] for case_id in self.study.read_summary()}
        self.notes = {seed: note for seed, note in self.notes.items() if seed in self.case_seeds.values()}
        for case_id, seed in new_seeds.items():
            assert seed in self.reviewed_bones or self.load_bone(case_id).sum() == 8 * self.height
        self.edited_ids, self.is_synchronised = set(), True

    @invariant()
    def check_user_work_is_kept_with_its_image(self):
        assert len(set(self.case_seeds.values())) == len(self.case_seeds)
        assert all(map(self.study.contains_file, self.user_contents))
        rows = self.study.read_summary()
        for case_id, seed in self.case_seeds.items():
            case = self.study.store.load_case(case_id)
            assert bool(case.history.history.parts) == (seed in self.reviewed_bones)
            assert (case.summary.status == "rejected") == (seed in self.rejected_seeds)
            assert rows[case_id].get("note", "") == self.notes.get(seed, "")
            if case.history.history.parts:
                np.testing.assert_array_equal(self.load_bone(case_id), self.reviewed_bones[seed])

    @precondition(lambda self: self.is_synchronised)
    @invariant()
    def check_outputs_agree(self):
        results, summaries = self.study.results, self.study.store.list_cases()
        rows = self.study.read_summary()
        assert [(s.case, s.status) for s in summaries] == [(case_id, row["status"]) for case_id, row in rows.items()]
        areas = {summary.case: self.load_bone(summary.case).sum() for summary in summaries if summary.is_usable}
        assert self.study.read_areas() == areas
        coco = json.loads((results / "coco/annotations.json").read_text())
        bone_ids = {category["id"] for category in coco["categories"] if category["name"] == "bone"}
        assert [item["area"] for item in coco["annotations"] if item["category_id"] in bone_ids] == [*areas.values()]
        for case_id in areas:
            geometry = self.study.store.load_case(case_id).geometry
            label_paths = [results / f"labels/{case_id}.png", *results.glob(f"masks/{case_id}")]
            for paths in (label_paths, [results / f"labelme/{case_id}.json"]):
                labels = read_files(paths, geometry).labels
                np.testing.assert_array_equal(labels.get_mask(get_bone_id(labels)), self.load_bone(case_id))
            details = json.loads((results / f"previews/{case_id}.json").read_text())
            assert [row["size"] for row in details["structures"] if row["name"] == "bone"] == [areas[case_id]]

    def select_case(self, index):
        return sorted(self.case_seeds)[index % len(self.case_seeds)]

    def load_bone(self, case_id):
        labels = self.study.store.load_case(case_id).annotation.labels
        return labels.get_mask(get_bone_id(labels))


def get_bone_id(labels):
    return next(label for label, name in labels.names.items() if name == "bone")


def test_no_sequence_of_actions_loses_work_or_makes_outputs_disagree(create_study, tmp_path, request):
    run_state_machine_as_test(
        lambda: StudyMachine(create_study(Path(tempfile.mkdtemp(dir=tmp_path)))),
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
