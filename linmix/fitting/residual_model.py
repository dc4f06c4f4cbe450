"""`residual=` and `variance=`, from the user's columns to the structure of R."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linmix.arrays import Floats, Ints
from linmix.covariance.residual import ResidualStructure
from linmix.covariance.residual_blocks import ResidualBlocks
from linmix.design import Design
from linmix.design.levels import as_text
from linmix.design.repeated_measures import RepeatedMeasures
from linmix.design.residual_options import ResidualArgument
from linmix.exceptions import InputError

MAX_PARAMETERS = 500


@dataclass(frozen=True, eq=False)
class ResidualModel:
    """The residuals of a design's rows.

    σ is the SD in the first arm, at the first time, at the reference levels of `variance` and the means of its numbers.
    """

    design: Design
    residual: ResidualArgument | None
    variance: Design | None  # of that formula, on these rows or on more
    centred: bool  # False for a known σ, which is the SD where every column of `variance` is zero

    @property
    def settings(self) -> dict[str, str]:
        """The arguments, as they were typed."""
        settings = {} if self.residual is None else {"residual": self.residual.call.node.text}
        return settings if self.variance is None else settings | {"variance": self.variance.spec.formula}

    @property
    def text(self) -> str:
        return " with ".join(f"{name}={text!r}" for name, text in self.settings.items())

    @cached_property
    def repeats(self) -> RepeatedMeasures | None:
        return None if self.residual is None else self.residual.repeats(self.design)

    @property
    def by_time(self) -> bool:
        """Whether each time has a variance of its own."""
        return self.residual is not None and self.residual.call.form.heterogeneous

    @cached_property
    def arm_names(self) -> list[str]:
        """Without a slash there is one arm, whose name is empty."""
        cells = None if self.repeats is None else self.repeats.arm_cells
        return [""] if cells is None else as_text(cells.labels, trim=True)

    @cached_property
    def arm_times(self) -> list[Ints]:
        """Per arm, the times that it has, among all the distinct ones."""
        repeats = self.repeats
        assert repeats is not None
        if repeats.arm_cells is None:
            return [np.arange(len(repeats.time_cells))]
        self._check_count(2 * len(repeats.arm_cells))
        return [np.unique(repeats.times[repeats.arms == arm]) for arm in range(len(repeats.arm_cells))]

    def _check_count(self, count: float) -> None:
        if count > MAX_PARAMETERS:
            several = self.residual is not None and self.residual.call.outer
            advice = "Each level left of the slash has its own; for nesting alone write a:b." if several else ""
            raise InputError(
                f"{self.text} has at least {count:,.0f} parameters, and the limit is {MAX_PARAMETERS}. "
                + (advice or "Use fewer distinct times or levels, or a form such as ar1 or sp_exp.")
            )

    @cached_property
    def blocks(self) -> ResidualBlocks | None:
        repeats = self.repeats
        if repeats is None or self.residual is None:
            return None
        correlation, order, times, structures = repeats.call.form.correlation, repeats.order, repeats.times.copy(), []
        follows = np.diff(repeats.groups[order]) == 0
        after, before = order[1:][follows], order[:-1][follows]
        gaps = np.linalg.norm(repeats.coordinates[times[after]] - repeats.coordinates[times[before]], axis=1)
        for arm, used in enumerate(self.arm_times):
            rows, own = repeats.arms == arm, gaps[repeats.arms[after] == arm]
            if not len(own) and repeats.arm_cells is not None:
                raise InputError(
                    f"{repeats.text} has no correlation to estimate in {repeats.arm_cells.labels[arm]}, where "
                    f"{repeats.group_name} has one row per level."
                )
            if correlation.is_general and repeats.arm_cells is not None and not np.ptp(repeats.groups[rows]):
                raise InputError(
                    f"{repeats.text} has a single group in {repeats.arm_cells.labels[arm]}, too few for a matrix "
                    "of its own. The arm stands left of the slash, as in arm/subject; for nesting alone write a:b."
                )
            times[rows], coordinates = used.searchsorted(times[rows]), repeats.coordinates[used]
            if correlation.reads == "labels" and not self.by_time:
                # The times then mean nothing, and a group's rows are numbered, so that the largest sets the size.
                ranked = order[rows[order]]
                times[ranked] = np.arange(len(ranked)) - repeats.groups[ranked].searchsorted(repeats.groups[ranked])
                coordinates = np.arange(times[ranked].max() + 1.0)[:, None]
            gap = float(np.sort(own)[len(own) // 2]) if len(own) else 1.0
            structures.append(self.residual.structure(coordinates, gap))
        self._check_count(sum(each.count + each.size * self.by_time for each in structures))
        return ResidualBlocks(repeats.groups, repeats.arms, times, tuple(structures), order)

    @cached_property
    def cell_columns(self) -> Floats:
        """(d, cells): an indicator of each arm, or of each arm's times, but for the first."""
        blocks = self.blocks
        if blocks is None:
            return np.empty((0, 1))
        cells = np.arange(len(blocks.structures) * blocks.most_times)
        if self.by_time:
            return 1.0 * (np.flatnonzero(np.bincount(blocks.cells))[1:, None] == cells)
        return 1.0 * (np.arange(1, len(blocks.structures))[:, None] == cells // blocks.most_times)

    @cached_property
    def formula_columns(self) -> Floats:
        """(columns of `variance`, n): its model matrix on the design's rows."""
        variance = self.variance
        assert variance is not None
        self._check_count(len(variance.spec.x_names))
        same = variance.nobs == self.design.nobs
        return (variance.rows if same else variance.spec.apply(self.design.frame).rows).X.toarray().T

    @cached_property
    def centres(self) -> Floats:
        """(columns of `variance`,): their values where the SD is σ."""
        assert self.variance is not None
        numeric = np.zeros(len(self.formula_columns), dtype=bool)
        for term in self.variance.spec.terms:
            numeric[term.columns] = bool(term.numeric)
        return self.formula_columns.mean(1) * numeric * self.centred

    @cached_property
    def _all_columns(self) -> tuple[Floats, Ints]:
        """(d, n): the columns of the cells and of `variance` that earlier ones do not explain; and `kept`."""
        n = self.design.nobs
        cells = np.zeros(n, dtype=np.intp) if self.blocks is None else self.blocks.cells
        columns = np.vstack([self.cell_columns[:, cells], self.formula_columns - self.centres[:, None]])
        centred = columns - columns.mean(1, keepdims=True)
        sizes = np.linalg.norm(centred, axis=1)
        given = np.vstack([columns[: len(self.cell_columns)], self.formula_columns])
        kept, basis = [], np.empty((0, n))
        for i in np.flatnonzero(sizes > 1e-12 * np.linalg.norm(given, axis=1)):
            unexplained = centred[i] - (basis @ centred[i]) @ basis
            if (size := np.linalg.norm(unexplained)) > 1e-7 * sizes[i]:
                kept.append(i)
                basis = np.vstack([basis, unexplained / size])
        if self.residual is None and not kept:
            raise InputError(f"{self.text} is the same in every row used, so it has nothing to estimate. Leave it out.")
        chosen = np.array(kept, dtype=np.intp)
        return columns[chosen], chosen[len(self.cell_columns) :] - len(self.cell_columns)

    @property
    def kept(self) -> Ints:
        """The columns of `variance` that have a parameter. Theirs are the last of ψ."""
        return self._all_columns[1]

    def formula_part(self, psi: Floats, columns: Floats) -> Floats:
        """(rows,): what `variance` adds to the log variance under ψ (P,), given its `columns` on some rows."""
        return psi[len(psi) - len(self.kept) :] @ (columns - self.centres[:, None])[self.kept]

    @cached_property
    def structure(self) -> ResidualStructure:
        weights, blocks = self.design.weights, self.blocks
        if self.variance is None:
            assert blocks is not None
            return ResidualStructure(weights, blocks.cells, self.cell_columns, blocks)
        return ResidualStructure(weights, np.arange(self.design.nobs), self._all_columns[0], blocks)

    @cached_property
    def unobserved(self) -> int:
        """How many correlations have a parameter though no group has their pair of times."""
        pairs = zip(self.structure.structures, self.structure.pattern.keys, strict=True)
        return sum(structure.unobserved(keys) for structure, keys in pairs)

    def coupled_factors(self) -> frozenset[int]:
        """The grouping factors that have correlated rows in different levels."""
        if self.blocks is None or not self.design.spec.factors:
            return frozenset()
        after, before = self.blocks.neighbours
        return frozenset(f for f, codes in enumerate(self.design.rows.codes) if (codes[after] != codes[before]).any())
