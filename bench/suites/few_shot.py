"""32 five-way episodes of mnist under `vmap`: a Crammer-Singer head on each, alone and with its gradient."""

from functools import partial

import numpy as np

from .. import checks, data
from ..case import OURS, Case

_WAYS, _QUERIES, _C = 5, 15, 0.1


def episodes(shots, count=32):
    """The rows to fit on and to score, each sorted by class."""
    (X, y), rng = data.classes("mnist", 10000), np.random.default_rng(0)
    rows = [
        [rng.choice(np.flatnonzero(y == digit), shots + _QUERIES, False) for digit in rng.choice(10, _WAYS, False)]
        for _ in range(count)
    ]
    return tuple(part.reshape(count, -1, X.shape[1]) for part in np.split(X[np.array(rows)], [shots], axis=2))


def _labels(rows):
    return np.repeat(np.arange(_WAYS), len(rows) // _WAYS)


def _our_head(X):
    import jaxmargin as jm

    return jm.multiclass_svm(X, _labels(X), _WAYS, C=_C).w


def _qpax_head(X, max_iter=30):
    import jax.numpy as jnp
    import qpax

    own = np.eye(_WAYS, dtype=np.float32)[_labels(X)].ravel()
    sums = np.kron(np.eye(len(X), dtype=np.float32), np.ones(_WAYS, np.float32))
    Q, box = jnp.kron(X @ X.T, jnp.eye(_WAYS)), jnp.eye(len(own))
    coef = qpax.solve_qp_primal(Q, -own, sums, jnp.zeros(len(X)), box, _C * own, solver_tol=1e-4, max_iter=max_iter)
    return coef.reshape(-1, _WAYS).T @ X


def _contender(head, gradient, support, queries):
    import jax

    if head is _our_head:
        # Imported within the trace, it would change JAX's key for the program, and the second call would compile too.
        import jaxmargin  # noqa: F401

    def loss(X, new):
        w = head(X)
        return -jax.nn.log_softmax(new @ w.T)[np.arange(len(new)), _labels(new)].mean(), w

    def episode(X, new):
        return jax.grad(loss, has_aux=True)(X, new) if gradient else (None, head(X))

    return partial(jax.jit(jax.vmap(episode)), *jax.device_put((support, queries)))


def _objective(support, queries, answer):
    return np.mean([checks.multiclass_primal(X, _labels(X), _C, w) for X, w in zip(support, answer[1], strict=True)])


def cases():
    for gradient in False, True:
        for shots in 1, 5, 15:
            # At a looser tolerance qpax misses the objective by 1% or more, and at this one float32 never lets it stop.
            heads = {OURS: _our_head, "qpax": _qpax_head, "qpax, given the steps": partial(_qpax_head, max_iter=7)}
            yield Case(
                f"{shots} shots{', with the gradient' * gradient}",
                partial(episodes, shots),
                {name: partial(_contender, head, gradient) for name, head in heads.items()},
                _objective,
                better=-1,
                slack=1e-3,
                source="mnist",
            )
