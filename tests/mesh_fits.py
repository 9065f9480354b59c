"""Run by test_devices.py, since JAX fixes its devices at start-up. Sharded arrays, with no shard_map in sight."""

import contextlib
import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose
from reference import blobs

import jaxmargin as jm

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_disable_most_optimizations", True)
COLLECTIVE = re.compile(r" (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(-start)?\(")
EXPLICIT, AUTO = jax.make_mesh((4,), ("d",)), jax.make_mesh((4,), ("d",), axis_types=(AxisType.Auto,))
X, Y = (part.astype(np.float32) for part in blobs(0, rows=600))
CS, KEYS, RBF = np.geomspace(0.1, 3, 8, dtype=np.float32), jax.random.split(jax.random.key(0), 8), jm.RBF(0.3)


def check(function, mesh, *inputs, specs=None, context=False, jit=True):
    """The program's text and its results, which must equal those on one device."""
    expected = function(*inputs)
    placed = [
        jax.device_put(a, NamedSharding(mesh, spec)) for a, spec in zip(inputs, specs or [P("d")] * 9, strict=False)
    ]
    with jax.set_mesh(mesh) if context else contextlib.nullcontext():
        program = jax.jit(function).lower(*placed).compile() if jit else function
        found = program(*placed)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_allclose(ours, theirs, rtol=1e-2, atol=1e-2)
    return program.as_text() if jit else None, found


@jax.vmap
def runs(key):
    run = jm.online_perceptron(X, Y, key=key, average=True, record=True)
    return (
        run,
        jm.order(key, 9),
        jm.decision(run, None, X),
        jm.bounds.hinge(X, Y, run, run.counts),
        jm.margin(X, Y, run),
    )


@jax.vmap
def fits(C):
    fit = jm.svm(X, Y, C=C, kernel=RBF)
    return fit.dual, fit.status, jm.decision(fit, X, X)


@jax.vmap
def slopes(C):
    return jax.grad(lambda C: jm.decision(jm.svm(X[:60], Y[:60], C=C, kernel=RBF, tol=1e-4), X[:60], X[:9]).sum())(C)


def one_fit(X, y):
    fit = jm.svm(X, y, kernel=RBF, weights=1 + (y > 0))
    return fit.dual, fit.status, fit.b, jm.decision(fit, X, X), jm.margin(X, y, fit), jm.bounds.leave_one_out(fit)


def check_lanes(function, lanes, context=False):
    text, found = check(function, EXPLICIT, lanes, context=context)
    # Each device holds only its own lanes, so without a collective it can run no other.
    assert not COLLECTIVE.search(text), function
    assert all(leaf.addressable_data(0).shape[0] == 2 for leaf in jax.tree.leaves(found))
    if function is runs:
        assert re.search(r'inlineable="false",xla_cpu_small_call', text)
        assert found[0][found[0].mistakes.argmin()].mistakes == min(run.mistakes for run in found[0])


def main():
    check_lanes(runs, KEYS)
    check_lanes(fits, CS)
    check(one_fit, EXPLICIT, X, Y, context=True)


def more():
    check_lanes(runs, KEYS, context=True)
    check_lanes(slopes, CS)
    check(
        jax.grad(lambda C, scale: (scale * fits(C * scale)[2].mean(axis=1)).sum(), 1),
        EXPLICIT,
        CS,
        CS[0],
        specs=(P("d"), P()),
        context=True,
    )
    check(runs, EXPLICIT, KEYS, jit=False)
    check(one_fit, EXPLICIT, X, Y, jit=False)
    check(lambda X, y: jm.online_perceptron(X, y), EXPLICIT, X, Y, jit=False)
    _, (w, support) = check(lambda X, y: ((fit := jm.svm(X, y)).w, fit.coef * 0), EXPLICIT, X, Y, jit=False)
    assert w.sharding.is_fully_replicated and support.addressable_data(0).shape == (150,)

    grid = jax.make_mesh((2, 2), ("a", "b"))
    nested = jax.vmap(
        jax.vmap(lambda key, epochs: jm.online_perceptron(X, Y, key=key, epochs=epochs), (None, 0)), (0, None)
    )
    text, _ = check(nested, grid, KEYS, np.arange(1, 5), specs=(P("a"), P("b")))
    assert not COLLECTIVE.search(text)
    by_rows = jax.vmap(lambda C, X: jm.svm(X, Y, C=C).dual, (0, None))
    check(by_rows, grid, CS, X, specs=(P("a"), P("b")))

    check(runs, AUTO, KEYS)
    check(fits, AUTO, CS)
    check(one_fit, AUTO, X, Y)
    check(lambda X, y: jm.online_perceptron(X, y), AUTO, X, Y)


{"main": main, "more": more}[sys.argv[1]]()
print("all match")
