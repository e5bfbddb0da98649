"""`corrections/<case>.h5`, a view of what people did to a case. One from another directory or version is imported."""

import json
from pathlib import Path

from msgspec.structs import replace

from medseg_cli.core.errors import InputError
from medseg_cli.core.image import Grid
from medseg_cli.core.limits import wrap_read_errors
from medseg_cli.core.result import Result
from medseg_cli.history.actions import build_changes
from medseg_cli.history.archive import hash_file, read_file_origin
from medseg_cli.history.case import CaseHistory
from medseg_cli.history.revisions import REVIEW, Key, Part, Value
from medseg_cli.storage import hdf5
from medseg_cli.storage.schemas.result import Case


def encode_correction(case: CaseHistory, result: Result, grid: Grid, file_digest: str) -> bytes:
    inputs = {
        "image": file_digest,
        "pixels": case.identity.pixel_digest,
        "side": case.identity.image_side,
        "review_state": case.review_state,
        "review": case.review,
        "part_states": json.dumps([(*key, part.state) for key, part in case.history.parts.items()]),
        "revisions": " ".join(revision.id for revision in case.history.revisions),
    }
    stored = Case(result if case.history.parts else Result(0.0), grid, identity=case.identity)
    return hdf5.encode_file("result", stored, hdf5.Provenance({}, inputs))


def import_correction(case: CaseHistory, path: Path, file_digest: str) -> None:
    """Add a revision that follows those which the file shares with `case`. `file_digest` is that of the image."""
    if case.history.has_source(source := f"correction {hash_file(path)}"):
        return
    stored, inputs, identity = hdf5.load_file(path, "result", Case), hdf5.read_provenance(path).inputs, case.identity
    codec = case.codec
    if stored.identity and stored.identity.key == identity.key:
        codec = codec.reorient_codec(stored.identity.orientation)
    elif inputs.get("side", "") != identity.image_side or not (
        inputs.get("image") == file_digest or (identity.pixel_digest and inputs.get("pixels") == identity.pixel_digest)
    ):
        raise InputError(f"{path.parent.name}/{path.name} was made for another image; move it")
    revision_ids = set(inputs.get("revisions", "").split())
    if revision_ids and revision_ids <= case.history.previous_values.keys():
        return
    with wrap_read_errors(path, "a correction"):
        values = _read_values(codec.encode_result(stored.result), inputs)
    may_overlap = bool(stored.result.labels and stored.result.labels.overlap_layers)
    base = case.history.select_ancestors(revision_ids)
    changed_values = {
        key: replace(value, may_overlap=may_overlap) if isinstance(value, Part) else value
        for key, value in (dict.fromkeys(base.parts) | values).items()
        if _describe_value(value) != _describe_value(base.get_value(key))
    }
    changes = build_changes(case, changed_values)
    case.add_revision("import", changes, parents=base.heads, origin=read_file_origin(path), source=source)


def _read_values(parts: dict[Key, Part], inputs: dict[str, str]) -> dict[Key, Value]:
    if "part_states" in inputs:
        states, review = (
            {(kind, name): state for kind, name, state in json.loads(inputs["part_states"])},
            inputs["review"],
        )
    else:  # version 2 has one state for the whole annotation, which no later prediction extends
        review = "rejected" if inputs["review_state"] == "rejected" else "accepted"
        states = dict.fromkeys(parts, "accepted" if inputs["review_state"] == "accepted" else "edited")  # type: ignore[arg-type]
    return {**{key: replace(parts[key], state=state) for key, state in states.items()}, REVIEW: review or None}


def _describe_value(value: Value) -> object:
    return (value.geometry, value.state) if isinstance(value, Part) else value
