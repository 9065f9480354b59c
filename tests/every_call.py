"""Run by test_aborts.py, since what it looks for ends the process.

It compiles each call with its inputs constant or traced, and with one field of the result in use, and compares the
answer with the eager call's. Arguments: the names of the calls, or "all" for every call, field and size.
"""

import itertools
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import jaxmargin as jm
from jaxmargin._backend import indexing, loops, single_kernel

KEY, RBF = jax.random.key(0), jm.RBF(0.5)
OWN_RULE = jm.rules.Rule(
    lambda _, m, q: jnp.clip(jax.nn.sigmoid(-m) * jnp.exp(-jnp.tanh(m)) / jnp.sqrt(jnp.log1p(q**2)), 0, 1)
)
RUNS = ("mistakes", "w", "last_mistake", "b", "status", "rounds")
FITS = ("dual", "alpha", "status", "b", "steps")
CALLS = {
    "online": (jm.online_perceptron, RUNS),
    "keyed": (lambda X, y: jm.online_perceptron(X, y, key=KEY, bias=True), RUNS),
    "recorded": (lambda X, y: jm.online_perceptron(X, y, record=True, average=True), ("counts", "mistaken", "w_mean")),
    "resumed": (lambda X, y: jm.online_perceptron(X, y, init=jm.online_init(X[0]), epochs=2), RUNS),
    "perceptron": (lambda X, y: jm.perceptron(X, y, max_updates=9), RUNS),
    "kernel run": (lambda X, y: jm.online_perceptron(X, y, kernel=RBF), ("mistakes", "coef")),
    "rule": (lambda X, y: jm.online(X, y, OWN_RULE, key=KEY, snapshots=[0, 2], average=True), RUNS),
    "classes": (lambda X, y: jm.online(X, y > 0, jm.rules.PassiveAggressive(), classes=3), RUNS),
    "decision": (lambda X, y: jm.decision(jm.online_perceptron(X, y), None, X), ("real",)),
    "geometry": (lambda X, y: jm.margin(X, y, jm.online_perceptron(X, y).w) + jm.radius(X), ("real",)),
    "order": (lambda X, y: jm.order(KEY, len(y)), ("real",)),
    "svm": (lambda X, y: jm.svm(X, y, kernel=RBF, bias=False), FITS),
    "biased svm": (lambda X, y: jm.svm(X, y, kernel=RBF), FITS),
    "newton": (lambda X, y: jm.svm(X, y, bias=False), FITS),
    "coordinates": (lambda X, y: jm.svm(X, y, bias=False, loss="squared_hinge", solver="coordinate_descent"), FITS),
    "multiclass": (lambda X, y: jm.multiclass_svm(X, y > 0, 3, kernel=RBF, solver="working_set"), FITS),
    "linear multiclass": (lambda X, y: jm.multiclass_svm(X, y > 0, 3, solver="coordinate_descent"), FITS),
    "nu_svr": (lambda X, y: jm.nu_svr(X, y, kernel=RBF), FITS),
    "max_margin": (lambda X, y: jm.max_margin(X, y, bias=False, solver="working_set"), ("status", "margin")),
    "cross_validate": (lambda X, y: jm.cross_validate(X, y, y[None] > 1, Cs=[1], kernel=RBF, bias=False), FITS[:3:2]),
    "bounds": (lambda X, y: jm.bounds.best_hinge(X, y).bound + jm.bounds.novikoff(X, y, X[0]), ("real",)),
}  # fmt: skip
SHAPES = (1, 1), (40, 3), (1, 3), (2, 1), (3, 2100), (700, 2)


def check(name, shape, field, traced):
    print(name, shape, field, traced, flush=True)
    X = np.random.default_rng(0).integers(1, 6, shape).astype(np.float32)
    inputs = {"X": X, "y": np.resize(np.float32([1, -1, -1]), len(X))}

    def part(given):
        return getattr(CALLS[name][0](**inputs | given), field)

    if name != "biased svm" or len(X) > 1:
        found = jax.jit(part)({key: inputs[key] for key in traced})
        np.testing.assert_allclose(found, part({}), rtol=1e-2, atol=0.2 if field == "alpha" else 1e-2)


def check_any_loop():
    """Loops that break each of XLA's rules, batched and differentiated too."""

    def total(values, unread):
        def step(index, carry):
            return carry[0] + indexing.at(values, index), carry[1], 0 * unread

        return loops.fori_loop(len(values), step, (values[0], unread, unread), single_kernel.while_loop)[0]

    for shape in ((1,), (5, 3), (2, 300_000), (2, 0)):
        values, unread = np.ones(shape, np.float32), np.int32(1)
        for found in (
            jax.jit(total)(values, unread),
            jax.jit(lambda values=values, unread=unread: total(values, unread))(),
            jax.jit(jax.vmap(total, (0, None)))(np.stack([values] * 2), unread)[1],
            jax.jit(lambda values, unread=unread: jax.jvp(lambda v: total(v, unread), (values,), (values,))[1])(values),
        ):
            np.testing.assert_array_equal(found, values[0] * (len(values) + 1))


warnings.simplefilter("ignore", jm.ConvergenceWarning)
if sys.argv[1:] == ["all"]:
    for name, shape, traced in itertools.product(CALLS, SHAPES, ("", "X", "Xy")):
        for field in CALLS[name][1]:
            check(name, shape, field, traced)
        jax.clear_caches()
for name in set(sys.argv[1:]) & set(CALLS):
    # A solver takes seconds to compile, so it gets one field for each kind of input.
    quick = CALLS[name][1] is RUNS
    cases = (
        [(0, ""), (1, ""), (1, "X"), (2, "Xy"), (3, "y")] if quick else [(1 if "biased" in name else 0, ""), (1, "X")]
    )
    for (size, traced), field in zip(cases, itertools.cycle(CALLS[name][1][:1] * 2 + CALLS[name][1][1:]), strict=False):
        check(name, SHAPES[size], field, traced)
if "loops" in sys.argv:
    check_any_loop()
print("all ran")
