"""Long fits: short slices of work on a few threads, with a progress bar, until done or interrupted."""

import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import joblib
import sklearn.exceptions
from tqdm import tqdm

from .._core import status, tuning
from .._core.status import Status

T = TypeVar("T")

_SLICE_SECONDS = 0.3
# Multiply-adds that a slow device does in a slice.
_SLICE_WORK = 2e10


class ConvergenceWarning(status.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning):
    """Caught by a filter for either library's warning."""


def warn_unless_converged(ending: Status) -> None:
    """Call from `fit`. scikit-learn's users filter its warning by class, by first words or by module: match each."""
    if ending != Status.CONVERGED:
        caller = sys._getframe(2)
        warnings.warn_explicit(
            f"Solver terminated early ({ending.name}). {ending.message}",
            ConvergenceWarning,
            caller.f_code.co_filename,
            caller.f_lineno,
            module=sklearn.exceptions.__name__,
            registry=caller.f_globals.setdefault("__warningregistry__", {}),
        )


class Progress:
    """One fit of an estimator, made of `total` jobs."""

    def __init__(self, name: str, total: int, verbose: Any) -> None:
        self._stopped = threading.Event()
        # Thread-local, so the workers must be told.
        self.device = jax.config.jax_default_device  # type: ignore[attr-defined]
        self._bar = None
        if verbose or (sys.stderr is not None and sys.stderr.isatty()):
            shape = "{l_bar}{bar}| {elapsed}{postfix}"
            self._bar = tqdm(
                desc=name, total=total, delay=0 if verbose else 5, leave=bool(verbose), bar_format=shape, miniters=0
            )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add(self, jobs: float, note: str = "") -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(max(0.0, min(jobs, self._bar.total - self._bar.n)))

    def slices(self, work_per_step: float, most_at_first: int = 64) -> Iterator[int]:
        """Step budgets that each take a fraction of a second. Python sees Ctrl-C only between them."""
        budget = max(1, min(most_at_first, int(_SLICE_WORK / work_per_step)))
        while True:
            if self._stopped.is_set():
                raise KeyboardInterrupt
            started = time.perf_counter()
            yield budget
            share = (time.perf_counter() - started) / _SLICE_SECONDS
            budget = max(1, int(budget / max(share, 1 / 4)))

    def map(self, work: Callable[[Any], T], jobs: Sequence[Any], job_bytes: int = 1) -> list[T]:
        """Do the jobs. On a CPU their tight loops use one core each, so several run at once."""
        choices = tuning.current()
        fitting = choices.device_memory // 4 // max(job_bytes, 1)
        workers = min(len(jobs), joblib.cpu_count(), fitting) if choices.serial and len(jobs) > 1 else 1
        if workers <= 1:
            return [work(job) for job in jobs]
        pool = ThreadPoolExecutor(workers)
        try:
            return list(pool.map(work, jobs))
        except BaseException:
            self._stopped.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
