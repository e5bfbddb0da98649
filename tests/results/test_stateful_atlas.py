"""Random sequences of what people do in `annotate`. Every state can be restored, and all views agree."""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from medseg_cli.core.runs import decode_runs, encode_runs
from medseg_cli.core.settings import Settings
from medseg_cli.io.atlas import read_atlas
from medseg_cli.io.cases import find_cases
from medseg_cli.io.names import read_names
from medseg_cli.pipeline.history import format_history, restore_case
from medseg_cli.server.atlas_workspace import AtlasWorkspace

CASES = st.sampled_from("ab")
NAMES = st.sampled_from(["1", "2", "3", "rib"])
INDICES = st.integers(0, 11)


@dataclass(frozen=True)
class Work:
    """`parts` holds the state and the pixels of each structure, by a number that renames do not change."""

    parts: dict = field(default_factory=dict)
    is_rejected: bool = False


def to_runs(pixels):
    return encode_runs(np.isin(np.arange(320), list(pixels)).astype(np.uint8)).get(1, np.empty(0)).tolist()


class AtlasMachine(RuleBasedStateMachine):
    def __init__(self, study, open_tab, kill_after):
        super().__init__()
        self.study, self.open_tab, self.kill_after = study, open_tab, kill_after
        self.atlas, self.copy_path = study.directory / "drawn", study.directory / "copy"
        self.paths = {case_id: study.write_image(f"{case_id}.png", seed) for seed, case_id in enumerate("ab", 1)}
        self.names = {}  # by number
        self.work = {case_id: Work() for case_id in "ab"}
        self.snapshots = {case_id: {"0": Work()} for case_id in "ab"}
        self.undo_stacks = {case_id: [] for case_id in "ab"}
        self.stroke_count, self.rename_count, self.copied_files = 0, 0, {}
        self.restart_server()

    def teardown(self):
        shutil.rmtree(self.study.directory)

    @rule()
    def restart_server(self):
        self.tab, self.other_tab = (self.open_workspace(self.atlas) for _ in range(2))

    @rule(case_id=CASES, name=NAMES, is_draft=st.booleans(), overlap=st.booleans())
    def paint_structure(self, case_id, name, is_draft, overlap):
        number, work = self.get_number(name), self.work[case_id]
        added = self.create_stroke() | ({0, 1} if overlap else set())
        self.tab.paint_structure(case_id, name, to_runs(added), draft={"confidence": 0.4} if is_draft else None)
        self.undo_stacks[case_id].append(work)
        state, pixels = work.parts.get(number, ("predicted", frozenset()))
        parts = work.parts | {number: ("predicted" if is_draft else "edited", pixels | added)}
        is_unchecked_change = is_draft and state == "predicted"
        if is_draft and not is_unchecked_change:  # withdrawing a check may return to a state with another review
            self.record_work(case_id, Work(parts, self.read_work(case_id).is_rejected))
        else:
            self.record_work(case_id, Work(parts, work.is_rejected and is_draft))

    @rule(case_id=CASES, index=INDICES)
    def delete_structure(self, case_id, index):
        if (work := self.work[case_id]).parts and not work.is_rejected:
            number = sorted(work.parts)[index % len(work.parts)]
            self.tab.paint_structure(case_id, self.names[number], removed=[0, 320])
            self.undo_stacks[case_id].append(work)
            parts = {other: part for other, part in work.parts.items() if other != number}
            self.record_work(case_id, Work(parts, self.read_work(case_id).is_rejected))

    @rule(case_id=CASES)
    def undo_edit(self, case_id):
        if self.undo_stacks[case_id]:
            work, current = self.undo_stacks[case_id].pop(), self.work[case_id]
            for number in work.parts | current.parts:
                old, new = (item.parts.get(number, ("", frozenset()))[1] for item in (current, work))
                if old != new:
                    self.tab.paint_structure(case_id, self.names[number], to_runs(new - old), to_runs(old - new))
            self.record_work(case_id, work)

    @rule(case_id=CASES, review=st.sampled_from(["accepted", "rejected"]))
    def review_case(self, case_id, review):
        if not (work := self.work[case_id]).parts:
            return
        assert self.tab.post_edit(case_id, review_state=review).status_code == 200
        state = "accepted" if review == "accepted" else "predicted"
        parts = {number: part if part[0] == "edited" else (state, part[1]) for number, part in work.parts.items()}
        self.undo_stacks[case_id].clear()
        self.record_work(case_id, Work(parts, review == "rejected"))

    @rule(name=NAMES, new_name=NAMES, case_id=CASES, write_count=st.none() | st.integers(1, 6))
    def rename_structure(self, name, new_name, case_id, write_count):
        """A second tab, which has not seen the rename, then paints the structure under its old name."""
        present_names = {self.names[number] for work in self.work.values() for number in work.parts}
        if name not in present_names:
            return
        self.other_tab.open_case(case_id)
        body = {"kind": "structure", "name": name, "new_name": new_name}
        with self.kill_after(1000 if write_count is None else write_count):
            response = self.tab.client.post("/api/catalog/rename", json=body)
            assert response.status_code == (400 if new_name in present_names else 200)
        if new_name in present_names:
            return
        self.rename_count += 1
        renames = {name: new_name, new_name: f"{new_name} (deleted {self.rename_count})"}
        self.names = {number: renames.get(old, old) for number, old in self.names.items()}
        number, work, added = self.get_number(new_name), self.work[case_id], self.create_stroke()
        assert self.other_tab.paint_structure(case_id, name, to_runs(added), reload=False)["merge"]
        self.undo_stacks[case_id].append(work)
        pixels = work.parts.get(number, ("", frozenset()))[1]
        self.record_work(case_id, Work(work.parts | {number: ("edited", pixels | added)}))

    @rule(case_id=CASES, index=INDICES)
    def restore_revision(self, case_id, index):
        if len(snapshots := self.snapshots[case_id]) > 1:
            revision, work = list(snapshots.items())[index % len(snapshots)]
            restore_case(self.atlas, case_id, revision)
            self.undo_stacks[case_id].clear()
            self.record_work(case_id, work)

    @rule(case_id=CASES, name=NAMES, write_count=st.integers(0, 8))
    def kill_server(self, case_id, name, write_count):
        number, work, added = self.get_number(name), self.work[case_id], self.create_stroke()
        with self.kill_after(write_count):
            self.tab.paint_structure(case_id, name, to_runs(added))
        self.restart_server()
        edited = Work(work.parts | {number: ("edited", work.parts.get(number, ("", frozenset()))[1] | added)})
        actual = self.read_work(case_id)
        assert actual in (work, edited)
        self.undo_stacks[case_id].clear()
        self.work[case_id] = actual

    @rule(case_id=CASES)
    def edit_two_copies_and_merge(self, case_id):
        shutil.copytree(self.atlas, self.copy_path)
        self.paint_structure(case_id, "rib", is_draft=False, overlap=False)
        number, work, added = self.get_number("1"), self.work[case_id], self.create_stroke()
        self.open_workspace(self.copy_path).paint_structure(case_id, "1", to_runs(added))
        shutil.copytree(self.copy_path / "history", self.atlas / "history", dirs_exist_ok=True)
        shutil.rmtree(self.copy_path)
        self.restart_server()
        self.undo_stacks[case_id].clear()
        self.work[case_id] = Work(
            work.parts | {number: ("edited", work.parts.get(number, ("", frozenset()))[1] | added)}
        )

    @rule()
    def copy_labels(self):
        self.copied_files = {path: path.read_bytes() for path in self.atlas.glob("labels/*")}

    @rule(lose_state=st.booleans())
    def copy_old_labels_back(self, lose_state):
        for path, content in self.copied_files.items():
            path.write_bytes(content)
        if lose_state:
            shutil.rmtree(self.atlas / ".editor")
        self.restart_server()

    @rule(case_id=CASES)
    def convert_image(self, case_id):
        if (self.atlas / f"images/{case_id}.png").exists():
            self.paths[case_id].unlink()
            self.paths[case_id] = self.study.write_image(f"anonymous-{case_id}.tif", "ab".index(case_id) + 1, True)
            self.restart_server()

    @invariant()
    def check_editor_and_files_show_the_work(self):
        assert [case["id"] for case in self.tab.client.get("/api/cases").json] == ["a", "b"]
        assert {case_id: self.read_work(case_id) for case_id in "ab"} == self.work
        catalog = [entry["name"] for entry in self.tab.client.get("/api/workspace").json["catalog"]]
        assert sorted(catalog) == sorted({self.names[number] for work in self.work.values() for number in work.parts})
        expected = {
            case_id: {self.names[number]: part[1] for number, part in work.parts.items() if part[0] != "predicted"}
            for case_id, work in self.work.items()
            if not work.is_rejected and any(part[0] != "predicted" for part in work.parts.values())
        }
        actual = {
            item.name: {
                name: set(np.flatnonzero(item.labels.get_mask(label))) for label, name in item.labels.names.items()
            }
            for item in (read_atlas(self.atlas) if any(self.atlas.glob("labels/*.png")) else ())
        }
        assert actual == expected
        listed_names = sorted(read_names(self.atlas / "labels/names.csv").values())
        assert listed_names == sorted({name for parts in expected.values() for name in parts})

    def open_workspace(self, directory):
        return self.open_tab(AtlasWorkspace(directory, find_cases([self.study.directory / "scans"]), Settings()))

    def get_number(self, name):
        if name not in self.names.values():
            self.names[len(self.names)] = name
        return next(number for number, other in self.names.items() if other == name)

    def create_stroke(self):
        self.stroke_count += 1
        return frozenset({2 * self.stroke_count, 2 * self.stroke_count + 1})

    def read_work(self, case_id):
        history, parts = self.tab.workspace.load_case(case_id).history, {}
        for name, part in self.tab.open_case(case_id).items():
            state = history.parts["structure", name].state
            assert part.get("is_pinned", False) == (state != "predicted")
            parts[self.get_number(name)] = state, frozenset(decode_runs(part["runs"]).tolist())
        return Work(parts, self.tab.workspace.get_summary(case_id).status == "rejected")

    def record_work(self, case_id, work):
        self.work[case_id] = work
        rows = [line.split(",") for line in format_history(self.atlas, case_id).splitlines()[1:]]
        self.snapshots[case_id].setdefault([row[0] for row in rows if row[3] != "rename"][-1], work)


def test_no_sequence_of_actions_loses_work_or_makes_the_atlas_disagree(
    create_study, open_tab, kill_after, run_machine, tmp_path
):
    run_machine(lambda: AtlasMachine(create_study(Path(tempfile.mkdtemp(dir=tmp_path))), open_tab, kill_after))
