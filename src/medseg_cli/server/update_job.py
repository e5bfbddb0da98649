"""Predicting the unchecked parts again: `medseg transfer` in a child process, with the checked parts as templates."""

import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from medseg_cli.core.errors import InputError
from medseg_cli.core.review import REVIEWED_STATES
from medseg_cli.results.store import ResultStore

_UPDATED_STATES = ("", "corrected", "rejected")  # the review states of cases that may have unchecked parts


class UpdateJob:
    """Runs at most one transfer at a time."""

    def __init__(self, store: ResultStore) -> None:
        self._store, self._lock = store, threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        self._is_running, self._error = False, ""
        self._initial_mtimes: dict[str, int | None] = {}  # of the predictions to update, by case id
        self._review_states: dict[str, str] = {}

    def start_transfer(self) -> None:
        with self._lock:
            if self._is_running:
                return
            cases = self._store.list_cases()
            if not any(case.review_state in REVIEWED_STATES for case in cases):
                raise InputError("there is nothing to learn from; accept or correct a case first")
            arguments = self._store.get_update_arguments()
            command = [sys.executable, "-P", "-m", "medseg_cli", "transfer", "--quiet", *arguments]
            self._review_states = {case.case: case.review_state for case in cases}
            self._initial_mtimes = {
                case.case: self._get_mtime(case.case) for case in cases if case.review_state in _UPDATED_STATES
            }
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace"
            )
            self._is_running, self._error = True, ""
            threading.Thread(target=self._wait_for_exit, args=[self._process], daemon=True).start()

    def stop_transfer(self) -> None:
        if self._process:
            self._process.terminate()
            self._process.wait()

    def get_progress(self) -> dict[str, Any]:
        """`rejected_count` and `corrected_count` are the cases of these review states within `completed_count`."""
        with self._lock:
            is_running, mtimes, states = self._is_running, self._initial_mtimes, self._review_states
        counts = Counter(
            states[case_id] for case_id, mtime in mtimes.items() if self._get_mtime(case_id) not in (None, mtime)
        )
        return {
            "is_running": is_running,
            "completed_count": counts.total(),
            "rejected_count": counts["rejected"],
            "corrected_count": counts["corrected"],
            "total_count": len(mtimes),
            "error": self._error,
        }

    def _wait_for_exit(self, process: subprocess.Popen[str]) -> None:
        lines = process.communicate()[1].splitlines()
        if process.returncode:
            self._error = lines[-1] if lines else f"medseg transfer exited with status {process.returncode}"
        self._is_running = False

    def _get_mtime(self, case_id: str) -> int | None:
        try:
            return Path(self._store.directory, "cases", f"{case_id}.h5").stat().st_mtime_ns
        except FileNotFoundError:
            return None
