"""Unification of label ids and landmark order across annotations, by name."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from medseg_cli.core.annotation import Annotation, LabelMap, Landmarks
from medseg_cli.core.label_layers import replace_ids
from medseg_cli.core.limits import MAX_STRUCTURES, check_count
from medseg_cli.io.formats.naming import disambiguate_placeholder

_BINARY_MASK_NAMES = {"255", "65535", "1", "#ffffff"}  # default names of the foreground of a binary mask
_NUMBERED_NAME = re.compile(r"(.*?)[-_ .]?(\d*)")
_IMAGEJ_NAME = re.compile(r"\d{4,5}(-\d{4,5}){1,2}")  # the ROI Manager's default: slice and position
_GENERIC_PREFIX = re.compile(r"|p|pt|points?|lm|landmarks?|f|oc|cc|markups[a-z]*")  # the last four are Slicer's


def unify_label_ids(
    annotations: Sequence[Annotation], listed_names: Mapping[str, str] | None = None
) -> list[LabelMap | None]:
    """Give each name one id: that in `listed_names` (a names.csv), else that in its first file, else an unused one.

    Structures are matched by name, even if it is a number. Only those in `unnamed_ids` are matched by id.
    """
    listed_names = listed_names or {}
    file_names = [annotation.labels.names if annotation.labels else {} for annotation in annotations]
    spellings = _unify_spellings([listed_names.values(), *(names.values() for names in file_names)])
    resolved_names = [{label: spellings[name] for label, name in names.items()} for names in file_names]
    named_ids = [(int(key), name) for key, name in listed_names.items() if key.isdecimal()]
    for annotation, names in zip(annotations, resolved_names, strict=True):
        if annotation.numbered:
            named_ids += [(label, name) for label, name in names.items() if label not in annotation.unnamed_ids]
    if not _name_binary_masks(annotations, resolved_names, listed_names.values()):
        for annotation, names in zip(annotations, resolved_names, strict=True):
            if annotation.numbered:
                _name_by_id(names, annotation.unnamed_ids, named_ids)
    preferred_ids = named_ids + [
        (label, names[label])
        for annotation, names in zip(annotations, resolved_names, strict=True)
        if annotation.numbered
        for label in sorted(annotation.unnamed_ids & names.keys())
    ]
    used_names = {name for names in resolved_names for name in names.values()}
    check_count(len(used_names), MAX_STRUCTURES, "structures")
    required_names = used_names.union(listed_names.values())
    ids: dict[str, int] = {}
    for label, name in preferred_ids:
        if name in required_names and name not in ids and label not in ids.values():
            ids[name] = label
    unused_ids = (label for label in itertools.count(1) if label not in ids.values())
    for name in sorted(used_names - ids.keys()):
        ids[name] = next(unused_ids)
    return [
        annotation.labels and _renumber_labels(annotation.labels, names, ids)
        for annotation, names in zip(annotations, resolved_names, strict=True)
    ]


def restore_unnamed_ids(first: Annotation, second: Annotation) -> list[Annotation]:
    """Prepare two annotations of one image for comparison by id, if one has only placeholders and none is shared.

    A result of an atlas without names stores its placeholders as names, which its ground truth may lack.
    """
    first_names, second_names = (item.labels.names if item.labels else {} for item in (first, second))
    has_numeric_name = any(
        name.isdecimal() and name != str(label) for label, name in (*first_names.items(), *second_names.items())
    )
    if has_numeric_name or set(first_names.values()) & set(second_names.values()):
        return [first, second]
    return [
        replace(annotation, unnamed_ids=frozenset(names))
        if all(name in (str(label), "#ffffff") for label, name in names.items())
        else annotation
        for annotation, names in ((first, first_names), (second, second_names))
    ]


def unify_landmark_order(
    landmark_sets: Sequence[Landmarks | None], stems: Collection[str] = ()
) -> list[Landmarks | None]:
    """Give all sets the same names in the same order, with NaN for missing points.

    A set that shares no name with the largest set is matched with it by order if its points are only numbered,
    perhaps after one of the `stems` of the images and annotation files. Otherwise raise ValueError.
    """
    spellings = _unify_spellings([landmarks.names for landmarks in landmark_sets if landmarks])
    name_lists = [[spellings[name] for name in landmarks.names] if landmarks else [] for landmarks in landmark_sets]
    folded_stems = {stem.casefold() for stem in stems}
    reference = max(name_lists, key=lambda names: (len(names), not _is_numbered(names, folded_stems)), default=[])
    for names in name_lists:
        if names and set(names).isdisjoint(reference):
            has_same_runs = _count_run_lengths(names) in ([len(reference)], _count_run_lengths(reference))
            if not (has_same_runs and _is_numbered(names, folded_stems)):
                raise ValueError(
                    f"{len(reference)} landmarks ({reference[0]}, ...) cannot be matched with "
                    f"{len(names)} of other names ({names[0]}, ...); give corresponding points the same name"
                )
            names[:] = reference
    all_names = tuple(dict.fromkeys(itertools.chain(reference, *name_lists)))
    return [
        landmarks and _reorder_points(landmarks.points, names, all_names)
        for landmarks, names in zip(landmark_sets, name_lists, strict=True)
    ]


def _split_name(name: str) -> tuple[str, int]:
    """Return the prefix in lower case and the trailing number, which is -1 if there is none."""
    match = _NUMBERED_NAME.fullmatch(_IMAGEJ_NAME.sub("", name).casefold())
    assert match
    return match[1], int(match[2] or -1)


def _count_run_lengths(names: Sequence[str]) -> list[int]:
    """Count consecutive names with one prefix: the points of each file or markups node."""
    return [len(list(run)) for _, run in itertools.groupby(names, lambda name: _split_name(name)[0])]


def _is_numbered(names: Sequence[str], stems: Collection[str]) -> bool:
    """Return whether `names` state only the order, like `point 1` or `F_2-1`, and unlike `L1`."""
    for prefix, run in itertools.groupby(map(_split_name, names), lambda parts: parts[0]):
        numbers, base = [number for _, number in run], re.sub(r"_\d+$", "", prefix)
        if numbers != sorted(numbers) or not (prefix in stems or base in stems or _GENERIC_PREFIX.fullmatch(base)):
            return False
        if prefix and numbers[0] < 0 and prefix not in stems:
            return False
    return True


def _unify_spellings(name_lists: Sequence[Collection[str]]) -> dict[str, str]:
    """Map each name to its first spelling in any letter case, unless one list distinguishes names by case."""
    first_spellings: dict[str, str] = {}
    case_sensitive = set()
    for names in name_lists:
        spellings: dict[str, str] = {}
        case_sensitive |= {name.casefold() for name in names if spellings.setdefault(name.casefold(), name) != name}
        first_spellings = spellings | first_spellings
    return {
        name: name if name.casefold() in case_sensitive else first_spellings[name.casefold()]
        for name in itertools.chain(*name_lists)
    }


def _name_binary_masks(
    annotations: Sequence[Annotation], name_maps: Sequence[dict[int, str]], listed_names: Iterable[str]
) -> bool:
    """If there is only one structure, give its name to all unnamed 0/1 and 0/255 masks, in place, and return True."""
    binary_maps, other_names = [], set(listed_names)
    for annotation, names in zip(annotations, name_maps, strict=True):
        if annotation.unnamed_ids and len(names) == 1 and _BINARY_MASK_NAMES.issuperset(names.values()):
            binary_maps.append(names)
        elif annotation.unnamed_ids and annotation.numbered:
            return False
        else:
            other_names.update(names.values())
    if not binary_maps or len(other_names) > 1:
        return False
    name = other_names.pop() if other_names else next(iter(binary_maps[0].values()))
    for names in binary_maps:
        names[next(iter(names))] = name
    return True


def _name_by_id(names: dict[int, str], unnamed_ids: frozenset[int], named_ids: Sequence[tuple[int, str]]) -> None:
    """Give each of `unnamed_ids` its first name in `named_ids`, in place. No two structures become one."""
    used_names = {name for label, name in names.items() if label not in unnamed_ids}
    names_by_id, reserved_names = dict(reversed(named_ids)), used_names | {name for _, name in named_ids}
    for label in sorted(unnamed_ids & names.keys()):
        if label in names_by_id and names_by_id[label] not in used_names:
            names[label] = names_by_id[label]
        else:
            names[label] = disambiguate_placeholder(names[label], reserved_names)
        used_names.add(names[label])


def _renumber_labels(labels: LabelMap, names: dict[int, str], ids: dict[str, int]) -> LabelMap:
    new_ids = {label: ids[name] for label, name in names.items()}
    new_names = dict(sorted((ids[name], name) for name in names.values()))
    arrays = [labels.ids, *labels.overlap_layers]
    if any(old_id != new_id for old_id, new_id in new_ids.items()):
        arrays = [replace_ids(array, new_ids) for array in arrays]
    if labels.overlap_layers and len(new_names) < len(names):  # merged structures may span layers
        indices = {label: np.flatnonzero(np.any([layer == label for layer in arrays[1:]], 0)) for label in new_names}
        return LabelMap.from_pixel_indices(indices, labels.ids.shape, new_names)
    return LabelMap(arrays[0], new_names, tuple(arrays[1:]))


def _reorder_points(points: np.ndarray, names: Sequence[str], all_names: tuple[str, ...]) -> Landmarks:
    points_by_name, missing = dict(zip(names, points, strict=True)), np.full(points.shape[1], np.nan)
    return Landmarks(all_names, np.array([points_by_name.get(name, missing) for name in all_names]))
