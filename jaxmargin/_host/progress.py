"""Long work: short slices of it on a few threads, with a progress bar, until done or interrupted."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import joblib
from tqdm import tqdm

from .._backend import hardware

_SLICE_SECONDS = 0.3
# Multiply-adds that a slow device does in a slice.
_SLICE_WORK = 2e10


class Slice(NamedTuple):
    """Where an algorithm stands after some steps."""

    state: Any
    # The share of its work that is done: 1 once it has ended, and not before.
    done: float
    note: str = ""


class Progress:
    """One call of an estimator or of the command, made of `total` jobs. If `verbose` is None, it never shows."""

    def __init__(self, name: str, total: int, verbose: Any) -> None:
        self._stopped = threading.Event()
        self._bar = None
        if verbose or (verbose is not None and sys.stderr is not None and sys.stderr.isatty()):
            shape = "{l_bar}{bar}| {elapsed}{postfix}"
            self._bar = tqdm(
                desc=name, total=total, delay=0 if verbose else 5, leave=bool(verbose), bar_format=shape, miniters=0
            )

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add(self, jobs: float, note: str = "") -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(max(0.0, min(jobs, self._bar.total - self._bar.n)))

    def stop_if_asked(self) -> None:
        """End a thread's job once another has failed, or the caller was interrupted."""
        if self._stopped.is_set():
            raise KeyboardInterrupt

    def drive(self, advance: Callable[[Any, int], Slice], state: Any, jobs: int, step_work: float, first: int) -> Any:
        """Call `advance(state, until)`, which goes on until it has taken that many steps in all, to the end.

        Each slice takes a fraction of a second, since Python sees Ctrl-C only between them. The first has up to
        `first` steps of `step_work` multiply-adds each. The state stays on the device.
        """
        budget, until, shown = max(1, min(first, int(_SLICE_WORK / step_work))), 0, 0.0
        while shown < 1:
            self.stop_if_asked()
            started, until = time.perf_counter(), min(until + budget, 2**31 - 1)
            state, done, note = advance(state, until)
            self.add(jobs * (done - shown), note)
            shown = max(shown, done)
            budget = max(1, int(budget / max((time.perf_counter() - started) / _SLICE_SECONDS, 1 / 4)))
        return state

    def map[T](
        self, work: Callable[[Any], T], jobs: Sequence[Any], job_bytes: int = 1, threads: int | None = None
    ) -> list[T]:
        """Do the jobs. On a CPU their tight loops use one core each, so several run at once."""
        device, choices = hardware.default_device(), hardware.current()
        workers = min(len(jobs), choices.device_memory // 4 // max(job_bytes, 1))
        if workers <= 1 or (workers := min(workers, threads or choices.host_threads(joblib.cpu_count()))) == 1:
            return [work(job) for job in jobs]

        def on_the_callers_device(job: Any) -> T:
            with jax.default_device(device):
                return work(job)

        pool = ThreadPoolExecutor(workers)
        try:
            return list(pool.map(on_the_callers_device, jobs))
        except BaseException:
            self._stopped.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
