"""Rules, sweeps, snapshots and the kernel Perceptron."""

from functools import partial

import numpy as np

from .. import data
from ..case import OURS, Case
from .perceptron import SEEDS, accuracy, sklearn_seeds

_DEGREE, _BLOCK, _SNAPSHOTS = 4, 256, 20
_PASSIVE_AGGRESSIVE = {"loss": "hinge", "penalty": None, "learning_rate": "pa1", "eta0": 1.0}


def _our_sweep(X, y, rule=lambda rules: rules.Perceptron(), **options):
    import jax

    import jaxmargin as jm

    X, y, keys = *jax.device_put((X, y)), jax.random.split(jax.random.key(0), SEEDS)
    return lambda: jm.sweep(lambda key: jm.online(X, y, rule(jm.rules), key=key, **options), keys).w


def _our_snapshots(average, X, y):
    return _our_sweep(X, y, average=average, snapshots=np.linspace(1, len(y), _SNAPSHOTS).astype(int))


def _against_the_rest(labels):
    return np.where(labels == np.arange(10)[:, None], 1, -1).astype(np.float32)


def _our_kernel_perceptron(X, labels):
    import jax

    import jaxmargin as jm

    X, signs = jax.device_put((X, _against_the_rest(labels)))
    kernel = jm.Polynomial(_DEGREE, 1.0, 1.0)
    return lambda: jax.vmap(lambda y: jm.online_perceptron(X, y, kernel=kernel))(signs).coef


def _polynomial(A, B):
    values = A @ B.T
    values += 1
    return np.square(np.square(values, out=values), out=values)


def _blocked_loop(X, labels):
    """Each block of rounds is scored against the rows of past updates, which the classes share."""
    signs = _against_the_rest(labels).T.copy()

    def run():
        coef, kept, factors, count = np.zeros_like(signs), np.empty_like(X), np.empty_like(signs), 0
        for start in range(0, len(X), _BLOCK):
            rows, y, own = (part[start : start + _BLOCK] for part in (X, signs, coef))
            scores, gram, place = _polynomial(rows, kept[:count]) @ factors[:count], _polynomial(rows, rows), 0
            while len(wrong := np.flatnonzero((y[place:] * scores[place:] <= 0).any(axis=1))):
                place += wrong[0]
                own[place] = y[place] * (y[place] * scores[place] <= 0)
                scores += gram[place, :, None] * own[place]
                kept[count], factors[count], count, place = rows[place], own[place], count + 1, place + 1
        return coef.T

    return run


def _kernel_floor(X, labels, coef):
    """One kernel value for each round and each earlier row that any class has updated on."""
    return 0, 2.0 * X.shape[1] * np.cumsum(np.asarray(coef).any(axis=0)).sum()


def cases():
    yield Case(
        f"kernel Perceptron, mnist, ten classes, degree {_DEGREE}",
        partial(data.classes, "mnist"),
        {OURS: _our_kernel_perceptron, "a blocked NumPy loop": _blocked_loop},
        lambda X, labels, coef: np.count_nonzero(coef),
        better=0,
        slack=0.02,
        source="mnist",
        floor=_kernel_floor,
    )
    for name in ("ijcnn1.val", "a9a", "mnist"):
        case = partial(Case, data=partial(data.binary, name), measure=accuracy, better=0, slack=0.02, source=name)
        yield case(f"{name}, {SEEDS} seeds", contenders={OURS: _our_sweep, "scikit-learn": sklearn_seeds})
        aggressive = {
            OURS: partial(_our_sweep, rule=lambda rules: rules.PassiveAggressive(1.0)),
            "scikit-learn": partial(sklearn_seeds, **_PASSIVE_AGGRESSIVE),
        }
        yield case(f"{name}, {SEEDS} seeds, passive-aggressive", contenders=aggressive)
        for average in False, True:
            pair = {OURS: partial(_our_snapshots, average), "none": partial(_our_sweep, average=average)}
            yield case(f"{name}, {_SNAPSHOTS} snapshots{' of the mean' * average}", contenders=pair)
