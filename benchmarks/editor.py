"""Measure the latencies of `medseg review` in Chromium: python benchmarks/editor.py [CASE_COUNT]

Nine cases are 3000 x 3000 16-bit hands with 100 structures. The rest are small, because they load only the case list.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import MEDSEG, print_header, print_row, run_medseg
from playwright.sync_api import Page, sync_playwright

from medseg_cli.core.annotation import LabelMap
from medseg_cli.core.image import Image
from medseg_cli.core.result import Result
from medseg_cli.io.cases import Source
from medseg_cli.io.images import encode_image
from medseg_cli.results.store import ResultStore
from medseg_cli.storage.hdf5 import Provenance
from medseg_cli.storage.schemas.result import PredictionOrigin

LARGE_CASE_COUNT = 9
DWELL_MS = 1500  # how long the reviewer looks at a case

# Milliseconds from a key press until a frame with the expected state has been drawn.
TIME_KEY = """async ([key, attribute, selector]) => {
    const waitForFrame = () => new Promise(requestAnimationFrame);
    const start = performance.now();
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    do await waitForFrame();
    while (["", "true"].includes(document.querySelector(selector).getAttribute(attribute)));
    await waitForFrame();
    return performance.now() - start;
}"""
RECORD_FRAMES = """() => {
    const times = (window.frameTimes = []);
    const recordFrame = (time) => times === window.frameTimes && times.push(time) && requestAnimationFrame(recordFrame);
    requestAnimationFrame(recordFrame);
}"""
LOCATE_LANDMARK = """async () => {
    const [viewport] = (await import("/static/viewer/layout.js")).viewports;
    const { point } = [...(await import("/static/model/state.js")).state.annotation.values()].at(-1);
    const { left, top } = viewport.element.getBoundingClientRect();
    return viewport.toScreen(viewport.plane.projectPoint(point)).map((value, index) => value + [left, top][index]);
}"""


def create_results(directory: Path, case_count: int) -> None:
    for name, count, seed in (("atlas", 1, 0), ("scans", LARGE_CASE_COUNT, 1)):
        script = Path(__file__).with_name("large_hands.py")
        subprocess.run([sys.executable, script, directory / name, str(count), str(seed)], check=True)
    run_medseg("transfer --atlas atlas scans -o results", directory)
    store, generator = ResultStore(directory / "results"), np.random.default_rng(0)
    names = store.load_case(store.list_cases()[0].case).annotation.labels.names
    result = Result(1.0, labels=LabelMap(np.eye(32, dtype=np.uint8), names))
    for index in range(case_count - LARGE_CASE_COUNT):
        image = Image.from_pixels(generator.integers(0, 256, (32, 32), np.uint8))
        source = Source.from_file(directory / f"small-{index:04}.png")
        source.path.write_bytes(encode_image(image)[1])
        store.save_prediction(source, image, result, Provenance({}, {"image": source.hash_files()}), PredictionOrigin())
    store.write_tables()


def print_times(name: str, milliseconds: list[float]) -> None:
    print_row(name, *(f"{value:.0f}" for value in np.percentile(milliseconds, (50, 95))))


def measure_drag(page: Page, position: list[float], button: str = "left") -> list[float]:
    """The intervals between frames during a drag."""
    page.mouse.move(*position)
    page.mouse.down(button=button)
    page.evaluate(RECORD_FRAMES)
    for offset in [*range(40), *range(40, 4, -1)]:
        page.mouse.move(position[0] + offset, position[1])
    frame_times = page.evaluate("(() => { const times = frameTimes; frameTimes = null; return times; })()")
    page.mouse.up(button=button)
    return np.diff(frame_times).tolist()


def measure_save(page: Page) -> float:
    start = time.perf_counter()
    page.evaluate("async () => (await import('/static/model/save_queue.js')).waitUntilSaved()")
    return 1000 * (time.perf_counter() - start)


def measure_page(page: Page) -> None:
    latencies = []
    for _ in range(LARGE_CASE_COUNT - 1):
        page.wait_for_timeout(DWELL_MS)
        latencies.append(page.evaluate(TIME_KEY, ["n", "data-case", "#viewports"]))
    print_times("Next case", latencies)
    print_times("Frame interval, dragging a landmark", measure_drag(page, page.evaluate(LOCATE_LANDMARK)))
    print_times("Saving that edit", [measure_save(page)])
    latencies = []
    for _ in range(5):
        latencies.append(page.evaluate(TIME_KEY, ["r", "aria-pressed", "[data-command=register]"]))
        measure_save(page)
    if error := page.text_content("#notices"):
        sys.exit(error)
    print_times("First re-registration", latencies[:1])
    print_times("Later re-registrations", latencies[1:])
    print_times("Frame interval, panning", measure_drag(page, [700, 400], "middle"))
    print_times("Frame interval, windowing", measure_drag(page, [700, 400], "right"))
    page.keyboard.press("b")
    print_times("Frame interval, painting", measure_drag(page, [700, 400]))
    print_times("Saving that edit", [measure_save(page)])


def measure_editor(result_directory: Path) -> None:
    print_header("Action", "Median, ms", "95th percentile, ms")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page, start = browser.new_page(viewport={"width": 1366, "height": 768}), time.perf_counter()
        command = [*MEDSEG, "review", result_directory, "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                page.goto(server.stdout.readline())
                page.wait_for_selector(".viewport", timeout=0)
                print_times("From the command to the first case", [1000 * (time.perf_counter() - start)])
                measure_page(page)
            finally:
                server.terminate()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        create_results(Path(temporary_directory), int(sys.argv[1]) if sys.argv[1:] else 1000)
        measure_editor(Path(temporary_directory, "results"))
