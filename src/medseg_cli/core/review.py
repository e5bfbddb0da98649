"""Which cases a person must review, and the summary of a case."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from medseg_cli.core import affine
from medseg_cli.core.result import Pose, Result
from medseg_cli.core.settings.transfer import TransferSettings

ReviewState = Literal["", "accepted", "corrected", "rejected", "template"]
PartState = Literal["predicted", "edited", "accepted"]
REVIEWED_STATES = ("accepted", "corrected")
MAX_NAMED_PARTS = 40  # in each clause of a review reason


@dataclass(frozen=True, slots=True)
class CaseSummary:
    """One row of `summary.csv`. `status` is ok, review, rejected, failed, stale or duplicate."""

    case: str
    status: str
    confidence: float | None = None
    pose: Pose | None = None
    message: str = ""
    review_state: ReviewState = ""
    source: str = ""  # the absolute path of the image; output files hold only its name
    edited_files: tuple[str, ...] = ()  # output files that the user has modified
    revision: str = ""  # changes whenever the current annotation does
    is_other_anatomy: bool = False
    patient_side: str = ""

    @property
    def is_usable(self) -> bool:
        """Whether the case belongs in measurements, exports and scores."""
        return self.status in ("ok", "review")


@dataclass(frozen=True, slots=True)
class PartAssessment:
    """One structure or landmark."""

    name: str
    confidence: float
    is_truncated: bool = False
    is_missing: bool = False
    is_checked: bool = False  # by a person, so that it needs no review


@dataclass(frozen=True, slots=True)
class Assessment:
    """The values of a `Result` on which its status depends, without its arrays."""

    confidence: float
    review_reason: str | None
    parts: tuple[PartAssessment, ...]
    is_other_anatomy: bool = False

    @property
    def is_checked(self) -> bool:
        return bool(self.parts) and all(part.is_checked for part in self.parts)

    @classmethod
    def from_result(cls, result: Result, checked_keys: Collection[tuple[str, ...]] = ()) -> Self:
        """A part that has no confidence inherits `result.confidence`. A key is a part's kind and name."""
        parts = [
            PartAssessment(
                name,
                float(result.structure_confidence.get(label, result.confidence)),
                is_truncated=label in result.truncated_ids,
                is_checked=("structure", name) in checked_keys,
            )
            for label, name in (result.labels.names.items() if result.labels else ())
        ]
        if result.landmarks:
            names, confidences, missing = result.landmarks.names, result.landmark_confidence, result.landmark_missing
            parts += [
                PartAssessment(
                    name,
                    float(result.confidence if confidences is None else confidences[index]),
                    is_missing=missing is not None and bool(missing[index]),
                    is_checked=("landmark", name) in checked_keys,
                )
                for index, name in enumerate(names)
            ]
        return cls(float(result.confidence), result.review_reason, tuple(parts), result.is_other_anatomy)


def get_review_reason(assessment: Assessment, settings: TransferSettings) -> str | None:
    """Return why the case needs a review, or None if every part in `review_parts` (by default, all) passes."""
    selected_names, threshold = settings.review_parts, settings.review_below
    if assessment.is_checked:
        return None
    parts = [part for part in assessment.parts if not selected_names or part.name in selected_names]
    unknown_names = sorted(set(selected_names) - {part.name for part in parts})
    parts = [part for part in parts if not part.is_checked]
    uncertain_parts = [part for part in parts if not (part.is_missing or part.confidence >= threshold)]
    clauses = {
        "truncated by the image border": [part.name for part in parts if part.is_truncated],
        "outside the image or not found": [part.name for part in parts if part.is_missing],
        f"confidence below {threshold:g}": [
            f"{part.name} ({part.confidence:.2f})" for part in sorted(uncertain_parts, key=lambda part: part.confidence)
        ],
        "unknown in review_parts": unknown_names,
    }
    reasons = [f"{title}: {_join_names(names)}" for title, names in clauses.items() if names]
    return "; ".join(filter(None, (assessment.review_reason, *reasons))) or None


def blank_missing_landmarks(result: Result, shape: Sequence[int]) -> Result:
    """Set to NaN, with confidence 0, each landmark that is marked as missing or lies outside an image of `shape`."""
    if not result.landmarks:
        return result
    is_missing = ~affine.is_inside(result.landmarks.points, shape)
    if result.landmark_missing is not None:
        is_missing |= result.landmark_missing
    confidence = result.confidence if result.landmark_confidence is None else result.landmark_confidence
    return replace(
        result,
        landmarks=result.landmarks.blank_points(is_missing),
        landmark_confidence=np.where(is_missing, 0.0, confidence),
        landmark_missing=is_missing,
    )


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_NAMED_PARTS
    return ", ".join(names[:MAX_NAMED_PARTS]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
