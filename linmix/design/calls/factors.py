"""R's functions that make factors: `factor`, `C`, `relevel`, `interaction` and `paste`; and lme4's `dummy`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmix.arrays import Floats, Ints
from linmix.design.columns import Basis, as_factor, as_list
from linmix.design.contrasts import ORDERED, CompletedContrast, NamedContrast, find_level
from linmix.design.levels import Cells, CodedColumn, as_text, cross, match
from linmix.design.model_frame import check_room
from linmix.exceptions import InputError, some


def factor(x: Any, levels: Any = None, labels: Any = None, *, ordered: bool | None = None) -> CodedColumn:
    """A column as a factor, with its levels in the order of `levels` and renamed to `labels`."""
    coded = _without_contrast(x)
    if ordered is not None:
        coded = replace(coded, contrast=ORDERED if ordered else None)
    if levels is None:
        if labels is not None:
            raise InputError("labels need levels to say which is which")
        return coded
    listed = pd.Index(as_list(levels))
    names = listed if labels is None else pd.Index(as_list(labels))
    if not listed.is_unique or not names.is_unique or len(names) != len(listed):
        raise InputError("levels and labels must each be distinct, and equal in number")
    if ((positions := match(listed, coded.levels)) < 0).any():
        raise InputError(f"the levels leave out {some(coded.levels[positions < 0].tolist())}")
    declared, codes = pd.CategoricalDtype(names, coded.contrast is not None), positions[coded.codes]
    return CodedColumn(codes, names, declared=declared, contrast=coded.contrast).without_unused_levels()


def _without_contrast(x: Any) -> CodedColumn:
    coded = as_factor(x)
    if isinstance(coded.contrast, CompletedContrast):
        raise InputError("this would discard the contrasts that C() has set. Put C() on the outside")
    return coded


def with_contrast(
    x: Any, contrasts: Any = None, how_many: Any = None, *, contr: Any = None, levels: Any = None, base: Any = None
) -> CodedColumn:
    """R's `C()`, with formulaic's `contrasts=` and `levels=` too."""
    coded = as_factor(x)
    if isinstance(coded.contrast, CompletedContrast):
        coded = replace(coded, contrast=None)
    coded, contrast = factor(coded, levels), contr if contrasts is None else contrasts
    if base is not None:
        if contrast is not None and getattr(contrast, "name", contrast) != "treatment":
            raise InputError("only treatment coding has a base level")
        contrast = NamedContrast("treatment", base)
    if contrast is None and how_many is None:
        return coded
    contrast = coded.contrast if contrast is None else contrast
    return replace(coded, contrast=CompletedContrast(contrast, how_many))


def relevel(x: CodedColumn, ref: Any) -> Callable[..., CodedColumn]:
    """From all the levels of a factor, the function that puts the level `ref` first."""
    if _without_contrast(x).contrast is not None:
        raise InputError("an ordered factor has no reference level")
    is_reference = x.all_levels == x.levels[find_level(x, ref)]
    return partial(_in_order, x.all_levels[np.argsort(~is_reference, kind="stable")])


def interaction(
    *factors: CodedColumn, sep: str = ".", lex_order: bool = False, drop: bool = True
) -> Callable[..., CodedColumn]:
    """From all the combinations of some factors, the function that makes each a level, the first varying fastest.

    Combinations with no rows are dropped whatever `drop` says, as R's model frame drops them.
    """
    _, cells = cross(factors if lex_order else factors[::-1])
    order = _join(cells if lex_order else Cells(cells.parts[::-1]), sep)
    if not order.is_unique:
        raise InputError(f"several combinations are spelled {order[order.duplicated()][0]!r}. Choose another sep =")
    has_empty_cells = len(cells) < math.prod(len(each.all_levels) for each in factors)
    return partial(_paste_in_order, order, sep, has_empty_cells or any(each.has_lost_levels for each in factors))


def _paste_in_order(order: pd.Index, sep: str, has_lost_levels: bool, *columns: Any) -> CodedColumn:
    return replace(_in_order(order, paste(*columns, sep=sep)), has_lost_levels=has_lost_levels)


def _in_order(order: pd.Index, x: Any) -> CodedColumn:
    """A factor with its levels in the given order. Levels that only new rows have come last."""
    coded = as_factor(x)
    positions = match(order, coded.levels)
    if (is_new := positions < 0).any():
        positions[is_new] = len(order) + np.arange(is_new.sum())
        order = order.append(coded.levels[is_new])
    coded = replace(coded, codes=positions[coded.codes], levels=order, declared=pd.CategoricalDtype(order))
    # Choosing a reference level states no order in time.
    return replace(coded, order_is_incidental=True).without_unused_levels()


def dummy(x: CodedColumn, levelstokeep: Any = None) -> Callable[..., Floats | Basis]:
    """From all the levels of a factor, the function that gives numeric indicators of some: by default all but one."""
    wanted = x.levels[1:] if levelstokeep is None else pd.Index(as_list(levelstokeep))
    if not len(wanted) or ((positions := match(x.levels, wanted)) < 0).any():
        raise InputError(f"it needs one or more of the levels {some(x.levels.tolist(), 10)}")
    return partial(_indicators, x.levels, positions)


def _indicators(levels: pd.Index, wanted: Ints, x: Any) -> Floats | Basis:
    coded = as_factor(x)
    if ((positions := match(levels, coded.levels)) < 0).any():
        raise InputError(f"the model was not fitted on the levels {some(coded.levels[positions < 0].tolist())}")
    check_room(len(coded), len(wanted))
    values = (wanted[:, None] == positions[coded.codes]).astype(np.float64)
    return values[0] if len(wanted) == 1 else Basis(values, tuple(as_text(levels[wanted], trim=True)))


def paste(*parts: Any, sep: str = " ") -> CodedColumn:
    """Columns and constants joined as text. Unlike in `a:b`, combinations that are spelled alike are one level."""
    size = max((len(part) for part in parts if isinstance(part, CodedColumn | np.ndarray)), default=1)
    codes, cells = cross([as_factor(np.full(size, part) if np.isscalar(part) else part) for part in parts])
    level_of_cell, levels = pd.factorize(_join(cells, sep), sort=True)
    return CodedColumn(level_of_cell[codes], levels)


def _join(cells: Cells, sep: str) -> pd.Index:
    return cells.join([_as_character(part.levels) for part in cells.parts], sep)


def _as_character(levels: pd.Index) -> list[str]:
    """Levels as R spells them: `TRUE`, and fractions to 15 significant digits."""
    if levels.dtype == np.float64:
        return [f"{level:.15g}" if level % 1 else str(int(level)) for level in levels.tolist()]
    return [word.upper() if levels.dtype.kind == "b" else word for word in as_text(levels, trim=True)]


# These need all the levels first, which on a Dask frame no single partition has.
STATEFUL_FACTORS: dict[str, Callable[..., Callable[..., Any]]] = {
    each.__name__: each for each in (relevel, interaction, dummy)
}
