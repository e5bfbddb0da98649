"""Fit the coefficients of segmentation/confidence.py to the rows that `gate.py --trials` saved.

    python benchmarks/calibrate_confidence.py TRIALS

Each set is also scored with coefficients fitted on the other sets, unless they lack one of its kinds of evidence.
"""

import pickle
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from gate_trials import judge_case
from scipy.optimize import nnls
from scipy.stats import spearmanr

from medseg_cli.segmentation import confidence

RIDGE = 0.05


def collect_samples(rows, kind):
    """The evidence and the log error of every part of `kind`."""
    if kind == "STRUCTURE":
        pairs = [
            (row["structure_evidence"].get(k, np.nan), 1 - dice) for row in rows for k, dice in row["dice"].items()
        ]
        pairs = [(evidence, np.clip(loss, 0.02, 0.8)) for evidence, loss in pairs if np.isfinite(evidence).all()]
        return [(evidence, np.log(loss / (1 - loss))) for evidence, loss in pairs]
    rows = [row for row in rows if "errors" in row]
    return [
        pair
        for row in rows
        for pair in zip(row["landmark_evidence"], np.log(row["errors"] / row["diagonal"] + 0.004), strict=True)
    ]


def fit_coefficients(sets, kind):
    """Ridge regression on standardised evidence, in which every set has the same weight. The intercept is first.

    Every column grows with the error, so a negative slope would only fit a difference between the sets.
    """
    samples = [samples for rows in sets if (samples := collect_samples(rows, kind))]
    if not samples:
        return None
    evidence, targets = map(np.array, zip(*(sample for group in samples for sample in group), strict=True))
    weights = np.concatenate([np.full(len(group), 1 / len(group) / len(samples)) for group in samples])
    mean = weights @ evidence
    deviation = np.sqrt(weights @ (evidence - mean) ** 2) + 1e-3
    design = (evidence - mean) / deviation
    system = np.r_[design * np.sqrt(weights)[:, None], np.sqrt(RIDGE) * np.eye(len(mean))]
    slopes = nnls(system, np.r_[targets * np.sqrt(weights), np.zeros(len(mean))])[0]
    return tuple(np.r_[weights @ targets - slopes @ (mean / deviation), slopes / deviation].round(3).tolist())


def install_coefficients(sets):
    for has_embedding in (True, False):
        selected = [[row for row in rows if row["has_embedding"] == has_embedding] for rows in sets]
        for kind in ("STRUCTURE", "LANDMARK"):
            if coefficients := fit_coefficients(selected, kind):
                getattr(confidence, f"{kind}_COEFFICIENTS")[has_embedding] = coefficients


def list_kinds(rows):
    return {(row["has_embedding"], kind) for row in rows for kind in ("dice", "errors") if len(row.get(kind, ()))}


def count_statuses(rows):
    counts, means, accuracies = Counter(), [], []
    for row in rows:
        scores, dice = [], list(row["dice"].values())
        if dice:
            evidence = np.array(list(row["structure_evidence"].values()))
            scores += list(confidence.compute_structure_confidence(evidence, row["has_embedding"]))
        errors = row["errors"] / row["diagonal"] if "errors" in row else np.zeros(1)
        if "errors" in row:
            scores += list(confidence.compute_landmark_confidence(row["landmark_evidence"], row["has_embedding"]))
        is_ok, (is_wrong, is_right) = min(scores) >= 0.5 and not any(row["flags"]), judge_case(row)
        statuses = {"ok": is_ok, "wrong": is_wrong, "wrong_ok": is_wrong and is_ok, "right": is_right}
        counts.update(
            {name: int(value) for name, value in (statuses | {"right_review": is_right and not is_ok}).items()}
        )
        means.append(np.mean(scores))
        accuracies.append(np.mean(dice) if dice else -errors.mean())
    return counts, spearmanr(means, accuracies)[0]


def main():
    sets, total = defaultdict(list), Counter()
    for path in sorted(Path(sys.argv[1]).glob("*.pickle")):
        name, rows = pickle.loads(path.read_bytes())
        sets[name] += rows
    for name, rows in sets.items():
        others = [other for other in sets.values() if other is not rows]
        if not list_kinds(rows) <= list_kinds(row for other in others for row in other):
            print(f"{name}: cannot be held out, because no other set has its kind of evidence")
            continue
        install_coefficients(others)
        counts, correlation = count_statuses(rows)
        total.update(counts)
        print(f"{name}, held out: {len(rows)} cases, {dict(counts)}, rank correlation {correlation:.2f}")
    print(f"total, held out: {dict(total)}")
    install_coefficients(sets.values())
    print(f"total, fitted on all: {dict(count_statuses([row for rows in sets.values() for row in rows])[0])}")
    print(f"STRUCTURE_COEFFICIENTS = {confidence.STRUCTURE_COEFFICIENTS}")
    print(f"LANDMARK_COEFFICIENTS = {confidence.LANDMARK_COEFFICIENTS}")


if __name__ == "__main__":
    main()
