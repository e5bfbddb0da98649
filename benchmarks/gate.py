"""The accuracy gate: run the default method on every set in MEDSEG_DATA, and print the tables of docs/benchmarks.md.

    python benchmarks/gate.py                                   every table
    python benchmarks/gate.py leg teeth --tables accuracy       an experiment
    python benchmarks/gate.py --tables short --check            what CI runs

A set is a directory in the layout of an atlas. The encoder's tokens are cached, so a repeated trial encodes only the
regions whose pose has changed. --check exits with status 1 if a trial is worse than its stored figures.
"""

from medseg_cli.pipeline.environment import prepare_environment

prepare_environment()

import argparse  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import pickle  # noqa: E402
import sys  # noqa: E402
from concurrent.futures import ThreadPoolExecutor  # noqa: E402
from pathlib import Path  # noqa: E402

import numpy as np  # noqa: E402
from gate_trials import DISTURBANCES, Trial, cache_tokens, judge_case, read_set, run_trial  # noqa: E402
from harness import print_header, print_row  # noqa: E402
from scipy.stats import spearmanr  # noqa: E402

import medseg_cli as medseg  # noqa: E402
from medseg_cli.core.cache import get_private_cache_directory  # noqa: E402
from medseg_cli.core.settings.load import parse_assignment  # noqa: E402

TABLES = ("accuracy", "learning", "batches", "disturbed", "short")
DICE_TOLERANCE = 0.01  # of one short trial, whose few cases vary with the processor's rounding
ERROR_TOLERANCE_RATIO = 1.08


def list_trials(table, set_name, cases):
    """Return the trials of one row of `table`, by column title. A set gets the columns for which it is large enough."""
    count, is_2d = len(cases), cases[0].image.grid.ndim == 2
    trials = {
        "accuracy": {f"Template {first + 1}": Trial(set_name, first=first) for first in (0, 10, 20) if first < count}
        | ({"Five templates": Trial(set_name, 5)} if count > 10 else {}),
        "learning": {
            f"{n} templates": Trial(set_name, n, query_count=16) for n in (1, 2, 5, 10, 20) if n + 16 <= count
        },
        "batches": {f"16 queries in fits of {n}": Trial(set_name, query_count=16, batch_size=n) for n in (16, 4)},
        "disturbed": {
            name or "Unchanged": Trial(set_name, query_count=12, disturbance=name) for name in ("", *DISTURBANCES)
        },
        "short": {"One template": Trial(set_name, query_count=6)}
        | ({"Five templates": Trial(set_name, 5, query_count=6)} if count > 20 else {})
        | ({"Rotated, in fits of 3": Trial(set_name, 1, 10, 3, 3, "rotated")} if count > 20 and is_2d else {}),
    }
    return trials[table] if is_2d or table != "disturbed" else {}


def summarize_rows(rows):
    dice = [np.mean(list(row["dice"].values())) for row in rows if row["dice"]]
    errors = [row["errors"].mean() for row in rows if "errors" in row]
    figures = {"dice": np.mean(dice), "worst_dice": min(dice)} if dice else {}
    figures |= {"error": np.mean(errors), "worst_error": max(errors)} if errors else {}
    return {name: round(float(value), 4) for name, value in figures.items()}


def format_figures(figures):
    texts = [f"{figures['dice']:.3f} ({figures['worst_dice']:.3f})"] if "dice" in figures else []
    return ", ".join(texts + ([f"{figures['error']:.2f} ({figures['worst_error']:.2f})"] if "error" in figures else []))


def print_table(table, results):
    """`results` holds the rows of each trial, by set and column title."""
    print(f"\n{table}: mean Dice (worst case), landmark error (worst case)\n")
    titles = list(dict.fromkeys(title for trials in results.values() for title in trials))
    print_header("Set", *titles, *(("One template, mean", "Rank") if table == "accuracy" else ()))
    for set_name, trials in results.items():
        cells = [format_figures(summarize_rows(trials[title])) if title in trials else "" for title in titles]
        if table == "accuracy":
            runs = [rows for title, rows in trials.items() if title.startswith("Template")]
            cells += [format_figures(summarize_rows(sum(runs, []))), f"{np.mean([*map(compute_rank, runs)]):.2f}"]  # noqa: RUF017
        print_row(set_name, *cells)
    rows = [row for trials in results.values() for rows in trials.values() for row in rows]
    is_ok, (is_wrong, is_right) = np.array([row["is_ok"] for row in rows]), np.transpose([*map(judge_case, rows)])
    print(f"\nOf {len(rows)} cases, {sum(is_wrong & is_ok)} of the {sum(is_ok)} that are ok are wrong, ", end="")
    print(f"and {sum(is_right & ~is_ok)} of the {sum(is_right)} that are right are flagged.")


def compute_rank(rows):
    qualities = [np.mean(list(row["dice"].values())) if row["dice"] else -row["errors"].mean() for row in rows]
    return spearmanr([row["confidence"] for row in rows], qualities)[0]


def list_regressions(figures, stored):
    """A trial without stored figures is a failure too, so that the gate cannot pass by comparing nothing."""
    for name, actual in figures.items():
        if not (expected := stored.get(name)) or actual.keys() != expected.keys():
            yield f"{name}: has no stored figures; run with --update"
        elif not actual.get("dice", 1) >= expected.get("dice", 1) - DICE_TOLERANCE:
            yield f"{name}: Dice fell from {expected['dice']} to {actual['dice']}"
        elif not actual.get("error", 0) <= expected.get("error", 0) * ERROR_TOLERANCE_RATIO:
            yield f"{name}: the landmark error rose from {expected['error']} to {actual['error']}"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", help="default: all")
    parser.add_argument("--data", type=Path, default=os.environ.get("MEDSEG_DATA"))
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES[:-1])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting of medseg")
    parser.add_argument("--figures", type=Path, default=Path(__file__).with_name("gate_figures.json"))
    parser.add_argument("--check", action="store_true", help="compare with --figures")
    parser.add_argument("--update", action="store_true", help="store the figures of these trials in --figures")
    parser.add_argument("--trials", type=Path, help="a directory for the rows that calibrate_confidence.py reads")
    parser.add_argument("--jobs", type=int, default=os.process_cpu_count())
    arguments = parser.parse_args()
    if not (arguments.data and any(arguments.data.glob("*/images"))):
        parser.error("MEDSEG_DATA or --data must name a directory of sets")
    return arguments


def main():
    arguments = parse_arguments()
    settings = medseg.load_settings(flags=dict(map(parse_assignment, arguments.set)))
    cache_tokens(get_private_cache_directory() / "gate-tokens")
    results, figures = {table: {} for table in arguments.tables}, {}
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for set_name in arguments.sets or sorted(path.parent.name for path in arguments.data.glob("*/images")):
            cases, rows_by_trial = read_set(arguments.data / set_name), {}
            for table in arguments.tables:
                for title, trial in list_trials(table, set_name, cases).items():
                    rows = rows_by_trial[trial] = rows_by_trial.get(trial) or run_trial(
                        trial, cases, settings, pool.map
                    )
                    results[table].setdefault(set_name, {})[title], figures[trial.name] = rows, summarize_rows(rows)
                    print(f"{set_name}, {table}, {title}: {format_figures(figures[trial.name])}", file=sys.stderr)
                    if arguments.trials:
                        arguments.trials.mkdir(exist_ok=True)
                        path = arguments.trials / f"{trial.name}_{settings.encoder.enabled}.pickle"
                        path.write_bytes(pickle.dumps((set_name, rows)))
    for table in filter(results.get, results):
        print_table(table, results[table])
    stored = json.loads(arguments.figures.read_text()) if arguments.figures.exists() else {}
    if arguments.update:
        arguments.figures.write_text(json.dumps(stored | figures, indent=1, sort_keys=True) + "\n")
    sys.exit("\n".join(list_regressions(figures, stored) if arguments.check else ()) or None)


if __name__ == "__main__":
    main()
