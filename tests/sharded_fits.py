"""Run by test_devices.py, since JAX fixes its devices at start-up.

Arguments: the part to check, the processes, this one's number, and a port.
"""

import re
import sys

import jax
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, clusters, integer_rows

import jaxmargin as jm

processes, number, port = map(int, sys.argv[2:])
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_disable_most_optimizations", True)
jax.config.update("jax_num_cpu_devices", 4 // processes)
if processes > 1:
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address, processes, number, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
mesh = jax.make_mesh((4,), ("d",), axis_types=(AxisType.Auto,))
COLLECTIVE = re.compile(r"= (.*) (?:all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)(?:-start)?\(")


def compiled(function, out_specs, *arrays):
    placed = [
        jax.make_array_from_callback(array.shape, NamedSharding(mesh, P("d")), array.__getitem__) for array in arrays
    ]
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("d"), out_specs=out_specs)).lower(
        *placed
    ).compile(), placed


def assert_shards_match(sharded, expected, **tolerance):
    for shard in sharded.addressable_shards:
        assert_allclose(shard.data, np.asarray(expected)[shard.index], **tolerance)


def check_lanes():
    X, y = blobs(0)
    rows, labels = integer_rows(0, flipped=0.1)

    def lane(C, seed):
        mistakes = jm.online_perceptron(rows, labels, key=jax.random.key(seed)).mistakes
        # Lanes never communicate, so two processes would each compile the solvers again to show nothing new.
        if processes > 1:
            return (mistakes,)
        fit = jm.svm(X, y, C=C, kernel=jm.RBF(0.3))
        return fit.dual, jm.decision(fit, X, X)[0], jax.grad(lambda C: jm.svm(X, y, C=C).b)(C), mistakes

    inputs = np.geomspace(0.1, 10, 8, dtype=np.float32), np.arange(8, dtype=np.int32)
    program, placed = compiled(jax.vmap(lane), P("d"), *inputs)
    assert not COLLECTIVE.search(program.as_text())
    for sharded, expected in zip(program(*placed), jax.vmap(lane)(*inputs), strict=True):
        assert_shards_match(sharded, expected, rtol=1e-3, atol=1e-4)


def check_rows(kernel, solver):
    X, y = (array.astype(np.float32) for array in blobs(1, rows=1600))

    def fit(X, y, axis_name="d"):
        found = jm.svm(X, y, kernel=kernel, solver=solver, axis_name=axis_name)
        return found.alpha, found.dual, found.b, found.status

    program, placed = compiled(fit, (P("d"), P(), P(), P()), X, y)
    (alpha, dual, b, status), expected = program(*placed), fit(X, y, None)
    assert_array_equal(status.addressable_data(0), jm.Status.CONVERGED)
    assert_shards_match(dual, expected[1], rtol=1e-5)
    assert_shards_match(b, expected[2], atol=5e-3)
    assert all(np.abs(shard.data - expected[0][shard.index]).mean() < 0.01 for shard in alpha.addressable_shards)


def check_classes():
    X, labels = clusters(1, rows=800)

    def fit(X, labels, axis_name="d"):
        found = jm.multiclass_svm(X, labels, 4, kernel=jm.RBF(0.3), axis_name=axis_name)
        return found.coef, found.dual, found.status

    program, placed = compiled(fit, (P("d"), P(), P()), X.astype(np.float32), labels.astype(np.int32))
    for sharded, expected in zip(program(*placed), fit(X, labels, None), strict=True):
        assert_shards_match(sharded, expected, atol=0.05)


def check_variants():
    X, y = (array.astype(np.float32) for array in blobs(1, rows=800))

    def fit(X, y, axis_name="d"):
        tube = jm.nu_svr(X, y + X[:, 0], kernel=jm.RBF(0.3), axis_name=axis_name)
        line = jm.nu_svm(X, y, nu=0.6, axis_name=axis_name)
        return tube.epsilon, tube.b, tube.status, line.w, line.status

    program, placed = compiled(fit, P(), X, y)
    for sharded, expected in zip(program(*placed), fit(X, y, None), strict=True):
        assert_shards_match(sharded, expected, atol=5e-3)


def check_traffic():
    def exchanged(rows):
        X, y = np.zeros((rows, 4), np.float32), np.zeros(rows, np.float32)
        program, _ = compiled(lambda X, y: jm.svm(X, y, kernel=jm.RBF(1.0), axis_name="d").b, P(), X, y)
        return sorted(COLLECTIVE.findall(program.as_text()))

    assert exchanged(600_000) == exchanged(1_200_000) != []


if sys.argv[1] == "main":
    check_lanes()
    check_rows(jm.RBF(0.3), "working_set")
else:
    check_rows(jm.RBF(0.3), "projected_gradient")
    check_rows(jm.Linear(), "newton")
    check_classes()
    check_variants()
    check_traffic()
print("all match")
