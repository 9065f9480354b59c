"""Many small pairs of classes. A call, a copy of the rows or a Python object for each would cost more than its fit.

The classes are put in groups. Two groups at a time get a Gram matrix, on which all their pairs are solved.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from .._backend import indexing, lanes, loops, programs
from .._checks.status import Status
from .._qp import gram_audit, subsets
from .._qp.method import FitPlan
from .._qp.problem import Problem
from .._svm.stages import Prepared
from .pair_table import PairTable
from .progress import Progress
from .resident import Resident
from .sizes import size_class
from .survey import dense
from .tasks import Request

_LEAST_PAIRS = 10
_LARGEST_PAIR = 512
_GRAM_BYTES = 8 * (2 * _LARGEST_PAIR) ** 2
# Up to so many rows, pair steps cost less than a call, however badly the rows are scaled.
_TINY_PAIR = 256
# Rows of all the pairs in one call, and entries of the blocks that a CPU holds at once.
_CALL_ROWS, _BLOCK_ENTRIES = 2**16, 2**17


@programs.jit("plan")
def _solve(prepared: Prepared, rows: Any, ids: Any, bounds: Any, init: Any, count: Any, tol: Any, plan: FitPlan) -> Any:
    """The first `count` lanes of `ids` into so many `rows`. Each variable lies between zero and its bound."""
    prepared = jax.tree.map(lambda leaf: leaf[0], prepared)
    gram, size = prepared.space, ids.shape[1]
    used = jnp.arange(gram.size) < rows
    if (definite := gram.kernel.definite()) is None:
        definite = gram_audit.looks_definite(gram, used, jnp.zeros_like(gram.diagonal))
    flawed = gram.kernel.invalid() | jnp.any(used & functools.reduce(jnp.logical_or, prepared.flaws.values()))
    at_once = max(plan.hardware.side_by_side(len(ids)), min(len(ids), _BLOCK_ENTRIES // size**2))

    def solve_some(index: Any) -> subsets.Found:
        some, ends, start = (indexing.tile(part, index, at_once) for part in (ids, bounds, init))
        aim = jnp.asarray(plan.method.aim(gram.kernel, plan, tol))
        zero, tols, steps, aim = lanes.single((0 * tol, tol, jnp.int32(1), aim))
        problems = Problem(jnp.sign(ends), jnp.minimum(ends, 0), jnp.maximum(ends, 0), zero, tols, steps, aim, plan)
        return subsets.solve(gram, jnp.asarray(definite), some, problems, start)

    def add(index: jax.Array, found: subsets.Found) -> subsets.Found:
        return jax.tree.map(lambda whole, part: indexing.put_tile(whole, index, part), found, solve_some(index))

    blank = subsets.Found(init, init[:, 0], init[:, 0], init[:, 0], jnp.zeros(len(ids), bool))
    return loops.fori_loop(jnp.where(flawed, 0, indexing.tiles_in(count, at_once)), add, blank)


def _groups(counts: np.ndarray) -> np.ndarray:
    """For each class a group, none of over `_LARGEST_PAIR` rows."""
    groups, group, filled = [], 0, 0
    for count in counts.tolist():
        group, filled = (group, filled + count) if filled + count <= _LARGEST_PAIR else (group + 1, count)
        groups.append(group)
    return np.array(groups)


def _by_size(sizes: np.ndarray) -> np.ndarray:
    """The power of two to pad each pair to. Each needs a program, so a smaller one must save time."""
    padded = np.zeros(len(sizes), np.intp)
    while (left := padded == 0).any():
        size = max(1 << int(sizes[left].max() - 1).bit_length(), 8)
        padded[left & ((sizes > size // 2) | (size == 8) | (left.sum() * size**2 <= 2**25))] = size
    return padded


def solve_small_pairs(
    X: Any, cost: np.ndarray, init: Any, table: PairTable, request: Request, progress: Progress
) -> None:
    """Enter in `table` the small pairs that are easily certified, if there are enough of them to be worth it."""
    roomy = request.memory is None or request.memory >= 2 * _GRAM_BYTES
    if (
        len(table.b) < _LEAST_PAIRS
        or request.hard
        or request.formulation.totals
        or request.solver != "auto"
        or request.max_steps is not None
        or not roomy
    ):
        return
    counts = np.bincount(table.labels[cost > 0], minlength=len(table.coef) + 1)
    counts[counts > _LARGEST_PAIR] = 0
    left, right = counts[table.first], counts[table.second]
    plan = request.plan(request.packing.outline(min(2 * int(counts.max()), _LARGEST_PAIR) or 1, X.shape[1], np.float64))
    small = np.flatnonzero(
        (left > 0) & (right > 0) & (left + right <= (_LARGEST_PAIR if plan.method.ON_GRAM else _TINY_PAIR))
    )
    if len(small) < _LEAST_PAIRS or not np.isfinite(cost).all():
        return
    sizes, groups = np.zeros(len(left), np.intp), _groups(counts)
    sizes[small] = _by_size((left + right)[small])
    # A pair within a group is solved along with the next group.
    low, high, last = groups[table.first[small]], groups[table.second[small]], groups[-1]
    low, high = np.minimum(low, max(last - 1, 0)), np.where(low == high, np.minimum(high + 1, last), high)
    meetings = low * (last + 1) + high
    order = np.argsort(meetings, kind="stable")
    batches = np.split(small[order], np.flatnonzero(np.diff(meetings[order])) + 1)
    most = int(np.sort(np.bincount(groups, counts))[-2:].sum())
    crowd = _Crowd(X, cost, init, table, dataclasses.replace(request, solver="working_set"), most)
    progress.map(lambda pairs: crowd.solve(pairs, sizes[pairs], progress), batches, 4 * _GRAM_BYTES)


@dataclasses.dataclass(frozen=True)
class _Crowd:
    X: Any
    cost: np.ndarray
    init: np.ndarray | None
    table: PairTable
    request: Request
    # In any one Gram matrix.
    most_rows: int

    def solve(self, pairs: np.ndarray, sizes: np.ndarray, progress: Progress) -> None:
        table, request = self.table, self.request
        present = np.zeros(len(table.coef) + 1, bool)
        present[table.first[pairs]] = present[table.second[pairs]] = True
        rows = np.flatnonzero(present[table.labels] & (self.cost > 0))
        block, padded = request.packing.block(self.X, rows), size_class(self.most_rows, 512, least=512)
        shape = padded, request.packing.padded_width(padded, block.shape[1], 32)
        resident = Resident([block], padded, shape, request, np.float64, 3, final=True)
        by_class = np.argsort(table.labels[rows], kind="stable").astype(np.int32)
        counts = np.bincount(table.labels[rows], minlength=len(present))
        starts, plan = np.cumsum(counts) - counts, resident.plan

        def solve_some(some: np.ndarray, size: int) -> None:
            first, second, slots = table.first[some, None], table.second[some, None], np.arange(size)
            later = slots - counts[first]
            real = later < counts[second]
            ids = by_class[starts[np.where(later < 0, first, second)] + np.where(later < 0, slots, later * real)]
            places, signs = table.places(some[:, None], rows[ids]), np.where(later < 0, 1.0, -1.0) * real
            inputs = np.zeros((_CALL_ROWS // size, size), np.int32), *np.zeros((2, _CALL_ROWS // size, size))
            inputs[0][: len(some)], inputs[1][: len(some)] = ids, signs * self.cost[places[1]]
            if self.init is not None:
                inputs[2][: len(some)] = signs * self.init[places]
            with request.packing.computing(np.float64):
                prepared, numbers = resident.prepared(), (np.int32(len(some)), np.float64(request.tol))
                found = _solve(prepared, np.int32(len(rows)), *inputs, *numbers, plan)
            coef, b, norm, gap, certified = (np.array(part)[: len(some)] for part in found)
            if table.w is not None:
                centre = 0 if prepared.centre is None else np.asarray(prepared.centre)[0, : block.shape[1]]
                factors = scipy.sparse.csr_array(
                    (coef.ravel(), ids.ravel(), size * np.arange(len(some) + 1)), (len(some), len(rows))
                )
                table.w[some] = dense(factors @ (block if prepared.centre is None else dense(block) - centre))
                b -= (table.w[some] * centre).sum(axis=1)
                certified &= np.finfo(float).eps * np.sqrt(np.abs(norm)) * np.linalg.norm(centre) <= request.tol / 1000
            real &= certified[:, None]
            table.coef[places[0][real], places[1][real]] = coef[real]
            table.b[some], table.gap[some], table.steps[some] = b, gap, 1
            table.status[some[certified]] = Status.CONVERGED
            progress.add(certified.sum())

        table.dtypes.add(np.float64)
        for size in np.unique(sizes).tolist():
            members = pairs[sizes == size]
            for start in range(0, len(members), _CALL_ROWS // size):
                progress.stop_if_asked()
                solve_some(members[start : start + _CALL_ROWS // size], size)
