"""Check that accepting a case, and a run with nothing to do, stay fast in a large result directory.

python benchmarks/large_study.py [--few 50] [--many 5000]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from commands import DEFINITIONS
from harness import print_header, print_row, run_medseg
from PIL import Image

MAX_ACCEPT_RATIO = 2
MAX_IDLE_SECONDS = 10


def measure_study(root: Path, case_count: int) -> tuple[float, float]:
    """Return the seconds of `accept` and of a repeated run, on noisy copies of a small phantom hand."""
    pixels, generator = np.array(Image.open(root / "atlas/images/hand-000.png")), np.random.default_rng(0)
    (root / f"scans{case_count}").mkdir()
    for index in range(case_count):
        noisy_pixels = pixels ^ generator.integers(0, 2, pixels.shape, pixels.dtype)
        Image.fromarray(noisy_pixels).save(root / f"scans{case_count}/p{index}.png")
    transfer = f"transfer --preset thesis --atlas atlas scans{case_count} -o {case_count} --export coco --define w.toml"
    run_medseg(transfer, root)
    accept_seconds = median(run_medseg(f"accept {case_count} p{index}", root).seconds for index in range(10))
    return accept_seconds, median(run_medseg(transfer, root).seconds for _ in range(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--few", type=int, default=50)
    parser.add_argument("--many", type=int, default=5000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as path:
        (Path(path) / "w.toml").write_text(DEFINITIONS)
        run_medseg("phantom hand -n 1 --size 48 -o atlas", Path(path))
        few, many = (measure_study(Path(path), count) for count in (arguments.few, arguments.many))
    print_header("Cases", "`accept`, s", "Nothing to do, s")
    for count, seconds in ((arguments.few, few), (arguments.many, many)):
        print_row(count, *(f"{value:.2f}" for value in seconds))
    sys.exit(many[0] > MAX_ACCEPT_RATIO * few[0] or many[1] > MAX_IDLE_SECONDS)


if __name__ == "__main__":
    main()
