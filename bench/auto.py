"""`solver="auto"` against the quickest of the other solvers that converges, on jitted linear fits with a bias.

python -m bench.auto [ROWSxFEATURES ...]
"""

import functools
import sys
import time

import jax
import numpy as np

import jaxmargin as jm

from . import data

SHAPES = (
    "25x4", "25x60", "25x3000", "300x32", "300x384", "300x3000", "2000x4", "2000x100", "2000x384", "2000x3000",
    "6000x3000", "20000x32", "20000x200", "20000x1000", "200000x4", "200000x100", "200000x200",
)  # fmt: skip
_KINDS = {
    "unit rows": lambda rows, width: data.embeddings(rows, width, 2, 6.0),
    "Gaussians": lambda rows, width: data.clouds(rows, width, 3),
}


@functools.partial(jax.jit, static_argnums=0)
def _fit(solver, X, y, C, max_steps):
    fit = jm.svm(X, y, C=C, solver=solver, max_steps=max_steps)
    return fit.status, fit.w


def _timed(*arguments):
    times = []
    while len(times) < 9 and sum(times) < 0.2:
        started = time.perf_counter()
        status, _ = jax.block_until_ready(_fit(*arguments))
        times.append(time.perf_counter() - started)
    return min(times), status


def _seconds_within(limit, *arguments):
    """Infinite for a solver that has not converged by then."""
    steps, seconds, status = 2, 0, jm.Status.MAX_STEPS
    while status == jm.Status.MAX_STEPS and seconds < limit:
        steps = int(steps * np.clip(1.2 * limit / max(seconds, 1e-9), 2, 8))
        seconds, status = _timed(*arguments, steps)
    return seconds if status == jm.Status.CONVERGED else np.inf


def main(shapes):
    for shape in shapes or SHAPES:
        rows, width = map(int, shape.split("x"))
        others, cells = ["newton", "working_set"] + ["projected_gradient"] * (rows <= 2000), []
        for load in _KINDS.values():
            X, labels = load(rows, width)
            X, y = jax.device_put((X, np.where(labels > 0, 1, -1).astype(np.float32)))
            for solver in ("auto", *others):
                jax.block_until_ready(_fit(solver, X, y, 1.0, 0))
            for C in 0.01, 100.0:
                seconds, status = _timed("auto", X, y, C, 10**5)
                best = min(seconds, *(_seconds_within(seconds, solver, X, y, C) for solver in others))
                cells.append(f"{seconds * 1e3:9.1f} ms {seconds / best:5.2f}{'!' if status else ' '}")
        print(f"{shape:<12}", *cells, flush=True)
        jax.clear_caches()


if __name__ == "__main__":
    print("Time and its ratio to the best, at C=0.01 and C=100, on", " and on ".join(_KINDS), "(! did not converge)")
    main(sys.argv[1:])
