"""Where a run keeps its model: as weights on the features, or as a coefficient for each training row."""

import dataclasses
import functools
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from .._backend.hardware import Hardware
from .._backend.shards import UNSHARDED
from .._checks.faults import Fault
from .._matrices.gram import Gram
from .._matrices.kernels import BaseKernel
from .._matrices.rows import Rows
from . import kernel_rounds, rounds, segments
from .game import Game, Model, Played, Rounds
from .segments import Standing

# On a CPU, the rows of a larger X are gathered ahead of a run in random order.
_CACHED_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Features:
    X: Rows
    hardware: Hardware
    shuffled: bool

    # Whether a `Model` holds the run's own vector, and not just its scores.
    explicit: ClassVar[bool] = True

    @property
    def length(self) -> int:
        return self.X.shape[1]

    def found(self, used: jax.Array) -> dict[Fault, Any]:
        # A bad row shows as a bad score, which saves a pass over X.
        return {}

    def spread(self, rows: jax.Array, factors: jax.Array, lines: Any, count: int) -> jax.Array:
        """For each of `count` lines, the vector that its own rows add up to, with these `factors`."""
        if count == 1:
            return self.X.combine_few(factors, rows, self.hardware)[None]
        return self.X.combine_by_line(factors, rows, lines, count, self.hardware)

    def play(self, game: Game, model: Model, chunk: Rounds, ends: jax.Array, more_to_come: Any) -> tuple[Model, Played]:
        """The model at each of `ends`, and what happened."""
        X, hardware, shuffled = self.X, self.hardware, self.shuffled
        if not hardware.visits_rows:
            side_by_side = functools.partial(self._side_by_side, game)
            standing, played = segments.play_masked(
                side_by_side, Standing.at_start(model, ends), chunk, game.blank(chunk)
            )
            return standing.models(ends), played
        scattered = shuffled and X.dense and X.values.nbytes > _CACHED_BYTES and not hardware.sweeping
        standing = Standing.at_start(model._replace(w=model.w.ravel()), ends)
        standing, played = (rounds.gathered if scattered else rounds.row_by_row)(X, game, standing, chunk)
        models = standing.models(ends)
        return models._replace(w=models.w.reshape(len(ends), *model.w.shape)), played

    def _side_by_side(self, game: Game, model: Model, chunk: Rounds) -> tuple[Model, Played]:
        X, hardware, shuffled = self.X, self.hardware, self.shuffled
        with_xla: Any = (
            rounds.in_lockstep if shuffled else functools.partial(rounds.by_feature_blocks, hardware=hardware)
        )

        def with_pallas(*given: Any) -> Any:
            from .rounds_gpu import in_registers

            return in_registers(*given, hardware=hardware)  # type: ignore[misc]

        # The kernel holds one short w. No card has checked its answers for the other rules.
        able = chunk.labels is None and game.rule.plain
        if not able or self.length * X.dtype.itemsize > hardware.register_bytes:
            return with_xla(X.values, game, model, chunk)
        return hardware.as_kernel(with_pallas, with_xla, X.values, game, model, chunk)


@dataclasses.dataclass(frozen=True)
class Coefficients:
    """The `w` of its models is K coef."""

    gram: Gram
    flaws: dict[Fault, jax.Array]
    shared_order: bool

    explicit: ClassVar[bool] = False

    @classmethod
    def of(
        cls, X: Rows, kernel: BaseKernel, used: jax.Array, hardware: Hardware, *, store: bool, shared_order: bool
    ) -> Coefficients:
        rows, _, flaws = kernel.screen(X, used, UNSHARDED, centre=kernel.shift_invariant)
        gram = kernel.gram(rows, UNSHARDED, hardware, original=X)
        flaws[Fault.OVERFLOW] = flaws.get(Fault.OVERFLOW, False) | ~jnp.isfinite(gram.diagonal)
        return cls(gram.stored() if store else gram, flaws, shared_order)

    @property
    def length(self) -> int:
        return self.gram.size

    def found(self, used: jax.Array) -> dict[Fault, Any]:
        in_rows = {fault: jnp.any(used & flawed) for fault, flawed in self.flaws.items()}
        return {Fault.KERNEL: self.gram.kernel.invalid(), **in_rows}

    def spread(self, rows: jax.Array, factors: jax.Array, lines: Any, count: int) -> jax.Array:
        return jnp.zeros((count, self.length), factors.dtype).at[lines, rows].add(factors)

    def play(self, game: Game, model: Model, chunk: Rounds, ends: jax.Array, more_to_come: Any) -> tuple[Model, Played]:
        """The last model alone, since what happened gives the others."""
        model, played = kernel_rounds.by_gram_blocks(
            self.gram, game, model._replace(w=model.w.T), chunk, more_to_come, shared_order=self.shared_order
        )
        return Standing(model._replace(w=model.w.T)).models(ends), played


Space = Features | Coefficients
