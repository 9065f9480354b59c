"""The Pallas kernels, run by JAX's interpreter, against the XLA loops that they replace.

The interpreter checks a kernel's logic and the bounds of its reads. It ignores register layouts.
"""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from jax.experimental.pallas import mosaic_gpu as plgpu
from scipy.spatial.distance import cdist

from jaxmargin import rules
from jaxmargin._backend import hardware, mosaic
from jaxmargin._online import rounds, rounds_gpu
from jaxmargin._online.game import Game, Model, Rounds
from jaxmargin._qp import pair_steps, pair_steps_gpu


def interpreted(function, *arguments):
    with plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams()):
        return jax.device_get(jax.jit(function)(*arguments))


def subproblem(seed, size=128, dtype=np.float32):
    """An RBF soft margin on noisy labels, from zero. Its last variables are padding, which must not move."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(size, 3))
    y = np.sign(X[:, 0] + rng.normal(size=size))
    # Rows of unequal length, so that the diagonal matters.
    lengths = rng.uniform(0.5, 2, size)
    block = np.exp(-0.5 * cdist(X, X, "sqeuclidean")) * np.outer(lengths, lengths)
    bounds = y * rng.uniform(0.2, 1, size) * (np.arange(size) < size - 20)
    parts = block, np.diag(block), np.zeros(size), y, np.minimum(bounds, 0), np.maximum(bounds, 0), 0.05
    return pair_steps.Subproblem(*(np.asarray(part, dtype) for part in parts))


def both_solvers(max_steps, bias):
    options = {"max_steps": max_steps, "groups": int(bias)}
    in_xla = functools.partial(pair_steps.solve, **options, hardware=hardware.for_accelerator(2**32, pallas=False))
    return functools.partial(pair_steps_gpu.solve, **options), in_xla


def assert_solved(sub, coef, bias):
    """The two loops share their step, so agreeing is not enough."""
    residual = sub.residual - sub.block @ coef
    rise, fall = residual[coef < sub.upper].max(), residual[coef > sub.lower].min()
    assert (rise - fall if bias else max(rise, -fall)) <= sub.target + 1e-4
    assert np.all((sub.lower <= coef) & (coef <= sub.upper))
    assert (abs(coef.sum()) < 1e-4) == bias


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("size", "dtype"), [(128, np.float32), (256, np.float64)])
def test_pair_steps_reach_the_same_solution(bias, size, dtype):
    sub, (in_pallas, in_xla) = subproblem(0, size, dtype), both_solvers(2000, bias)
    with jax.enable_x64(dtype == np.float64):
        coef, expected = interpreted(in_pallas, sub), jax.jit(in_xla)(sub)
    assert coef.dtype == dtype
    np.testing.assert_allclose(coef, expected, rtol=0, atol=100 * np.finfo(dtype).eps)
    assert_solved(sub, coef, bias)


def test_pair_steps_keep_the_total_of_each_sign():
    sub, (in_pallas, in_xla) = subproblem(1), both_solvers(4000, 2)
    sub = sub._replace(coef=(sub.upper + sub.lower) / 2)
    coef = interpreted(in_pallas, sub)
    np.testing.assert_allclose(coef, jax.jit(in_xla)(sub), rtol=0, atol=1e-5)
    residual = sub.residual - sub.block @ (coef - sub.coef)
    for own in sub.upper > 0, sub.lower < 0:
        assert residual[own & (coef < sub.upper)].max() - residual[own & (coef > sub.lower)].min() <= sub.target + 1e-4
        assert abs((coef - sub.coef)[own].sum()) < 1e-4


@pytest.mark.parametrize("bias", [True, False])
def test_pair_steps_stop_at_their_limit(bias):
    sub, (in_pallas, in_xla) = subproblem(1), both_solvers(5, bias)
    coef = interpreted(in_pallas, sub)
    np.testing.assert_allclose(coef, jax.jit(in_xla)(sub), rtol=0, atol=1e-5)
    assert 0 < np.count_nonzero(coef) <= (10 if bias else 5)


@pytest.mark.parametrize("bias", [True, False])
def test_pair_steps_under_vmap_stop_lane_by_lane(bias):
    # The middle lane is solved before it starts.
    subs = [subproblem(2), subproblem(3)._replace(target=np.float32(3)), subproblem(4)]
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *subs)
    in_pallas, in_xla = map(jax.vmap, both_solvers(2000, bias))
    coef = interpreted(in_pallas, stacked)
    np.testing.assert_allclose(coef, jax.jit(in_xla)(stacked), rtol=0, atol=1e-5)
    assert not coef[1].any()
    for lane in (0, 2):
        assert_solved(subs[lane], coef[lane], bias)


# The flags of this many rounds fill two words and part of a third.
ROWS, ROUNDS, PLENTY = 20, 70, 1000


def game(lanes, width=5):
    """X, then each lane's model, rows and steps. Small integers make every sum exact, in any order."""
    rng = np.random.default_rng(0)

    def integers(*shape):
        return rng.integers(-3, 4, shape).astype(np.float32)

    model = Model(integers(lanes, width), integers(lanes), np.full(lanes, PLENTY, np.int32))
    rows = rng.integers(0, ROWS, (lanes, ROUNDS), np.int32)
    return integers(ROWS, width), model, rows, rng.choice(np.float32([-2, -1, 1, 2]), rows.shape)


@pytest.fixture(params=["lane per block", "lane per warp"])
def play(request, monkeypatch):
    """Plays a game in the kernel, checks that XLA gives exactly the same, and returns the model and the flags."""
    per_warp = request.param == "lane per warp"
    choices = hardware.for_accelerator(2**32, pallas=True)
    choices = dataclasses.replace(choices, resident_lanes=1) if per_warp else choices
    tiles, tile = [], mosaic.Tile
    monkeypatch.setattr(mosaic, "Tile", lambda shape, dtype: tiles.append(shape) or tile(shape, dtype))

    def both(X, *lanes, bias, axes=(0, 0, 0), rule=rules.PLAIN):
        def each(loop):
            def of_lane(X, rule, model, rows, steps):
                model, played = loop(X, Game(rule, bias, False), model, Rounds(rows, steps))
                return model, played.mistaken

            return jax.vmap(of_lane, (None, 0, *axes))

        result = interpreted(each(functools.partial(rounds_gpu.in_registers, hardware=choices)), X, rule, *lanes)
        expected = jax.jit(each(rounds.in_lockstep))(X, rule, *lanes)
        jax.tree.map(functools.partial(np.testing.assert_array_equal, strict=True), result, expected)
        # Both arrangements give the same answer, so only the tile shows which one ran.
        assert {len(shape) for shape in tiles} == {2 if per_warp else 1}
        return result

    return both


# Five lanes leave three warps of the second block idle, and 130 columns give each thread several.
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("lanes", "width"), [(1, 130), (5, 5)])
def test_rounds_make_the_same_updates(play, bias, lanes, width):
    X, start, rows, steps = game(lanes, width)
    model, updated = play(X, start, rows, steps, bias=bias)
    assert updated.any(axis=1).all() and not updated.all(axis=1).any()
    moves = updated * steps
    np.testing.assert_array_equal(model.w, start.w + np.einsum("lr,lrf->lf", moves, X[rows]))
    np.testing.assert_array_equal(model.b, start.b + bias * moves.sum(axis=1))
    np.testing.assert_array_equal(model.allowance, PLENTY - updated.sum(axis=1))


@pytest.mark.parametrize("rule", [rules.Perceptron, rules.PassiveAggressive])
def test_each_lane_plays_its_own_rule(play, rule):
    X, start, rows, steps = game(5, 4)
    # With q a power of two, and rows that do not overlap, the steps are exact too.
    X = np.float32(np.eye(4)[np.arange(ROWS) % 4] * 2)
    model, mistaken = play(X, start, rows, np.sign(steps), bias=False, rule=rule(np.float32([0.125, 0.0625, 2, 4, 8])))
    assert (PLENTY - model.allowance > mistaken.sum(axis=1)).any()


@pytest.mark.parametrize("play", ["lane per block"], indirect=True)
def test_rounds_on_rows_too_long_to_fetch_several_ahead(play):
    assert play(*game(2, width=1100), bias=True)[1].any()


def test_lanes_may_share_their_start_and_their_order(play):
    X, start, rows, steps = game(3)
    _, updated = play(X, jax.tree.map(lambda part: part[0], start), rows[0], steps, bias=True, axes=(None, None, 0))
    assert len(np.unique(updated, axis=0)) == 3


def test_a_nan_row_spoils_only_the_lane_that_does_not_skip_it(play):
    X, start, rows, steps = game(3)
    X[[0, -1]] = np.nan
    rows[:, 10], rows[:, 40] = 0, ROWS - 1
    steps[:2] *= np.isfinite(X[rows[:2], 0])
    model, updated = play(X, start, rows, steps, bias=True)
    assert np.isfinite(model.w[:2]).all() and np.isfinite(model.b[:2]).all() and np.isnan(model.b[2])
    assert updated[:2, 41:].any() and not updated[steps == 0].any()


def test_updates_stop_when_the_allowance_runs_out(play):
    X, start, rows, steps = game(4)
    model, updated = play(X, start._replace(allowance=np.int32([0, 1, 7, PLENTY])), rows, steps, bias=True)
    assert updated[:3].sum(axis=1).tolist() == [0, 1, 7] and updated[3].sum() > 7
    assert (model.allowance < 0).tolist() == [True, True, True, False]
    np.testing.assert_array_equal(model.w, start.w + np.einsum("lr,lrf->lf", updated * steps, X[rows]))
