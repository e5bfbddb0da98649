"""Execution of batch items: in threads, in a crash-isolated child process, or on a Dask cluster."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from medseg_cli.core.errors import EncoderError, InputError, UsageError, format_error
from medseg_cli.pipeline import child

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    """The value of an item whose function raised or crashed."""

    message: str


@dataclass(frozen=True)
class Workers:
    jobs: int = 1
    scheduler: str | None = None  # the address of a Dask scheduler
    progress: bool = False

    def map_isolated[Item, Value](
        self, function: Callable[[Item], Value], items: Sequence[Item], label: str = ""
    ) -> Iterator[tuple[Item, Value | Failure]]:
        """Yield each item with its value, in order of completion. An exception or a crash fails only its item.

        After a crash, each item that was in progress is retried in isolation. That identifies the cause, and also
        completes items that fit in memory only one at a time. An `EncoderError` is raised in the caller.
        """
        if not items:
            return
        with (
            self._open_backend(partial(_call_guarded, function)) as backend,
            self.open_progress_bar(len(items), label) as advance,
        ):
            for index, value in _run_with_retries(backend, dict(enumerate(items))):
                if isinstance(value, EncoderError):
                    raise value
                advance()
                yield items[index], value

    @contextmanager
    def open_thread_map(self, label: str = "") -> Iterator[Callable[..., Iterator[Any]]]:
        """Yield a `map` over a thread pool that buffers `2 * jobs` inputs. A `label` enables a progress counter."""

        def map_in_threads[Value](function: Callable[..., Value], *iterables: Iterable[Any]) -> Iterator[Value]:
            for value in executor.map(function, *iterables, buffersize=2 * self.jobs):
                advance()
                yield value

        with child.open_fork_safe_executor(self.jobs) as executor, self.open_progress_bar(None, label) as advance:
            yield map_in_threads

    @contextmanager
    def open_progress_bar(self, total: int | None, label: str) -> Iterator[Callable[[], Any]]:
        """Yield a function that advances a progress bar, which is shown if `progress` and `label` are set."""
        if self.progress and label:
            from tqdm import tqdm

            tqdm.monitor_interval = 0  # no monitor thread, because this process forks
            with tqdm(total=total, desc=label, unit="case" if total else " steps", leave=False) as progress_bar:
                yield progress_bar.update
        else:
            yield lambda: None

    @contextmanager
    def _open_backend(self, function: Callable[[Any], Any]) -> Iterator[child.Backend]:
        if self.scheduler:
            from medseg_cli.pipeline.cluster import open_cluster_backend

            with open_cluster_backend(self.scheduler, function) as backend:
                yield backend
        else:
            yield partial(child.run_in_child, function, self.jobs)


def _run_with_retries(backend: child.Backend, pending: dict[int, Any]) -> Iterator[tuple[int, Any]]:
    while pending:
        try:
            with closing(backend(dict(pending))) as completed:
                for index, value in completed:
                    del pending[index]
                    yield index, value
        except child.WorkerDiedError as error:
            if len(pending) == 1:
                yield pending.popitem()[0], Failure(str(error))
            else:
                _log.info("%s; retrying each of its cases in isolation", error)
                for index in error.active_indices:
                    yield from _run_with_retries(backend, {index: pending.pop(index)})


def _call_guarded[Item, Value](function: Callable[[Item], Value], item: Item) -> Value | Failure | EncoderError:
    try:
        return function(item)
    except EncoderError as error:
        return error
    except Exception as error:
        if not isinstance(error, InputError | UsageError):
            _log.debug("%s", item, exc_info=error)
        return Failure(format_error(error))
