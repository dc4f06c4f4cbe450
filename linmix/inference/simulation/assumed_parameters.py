"""The parameters that a user states for a planned study, as arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from linmix.arguments import factor_named
from linmix.arrays import Floats
from linmix.covariance.forms import TERM_FORMS
from linmix.design import ModelSpec
from linmix.exceptions import InputError, some, suggestion
from linmix.linalg.roots import symmetric_root

Entries = dict[tuple[str, str], float]  # of a covariance matrix, by the names of two columns


def _numbers(values: Any, what: str) -> Floats:
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if not np.isfinite(numbers).all():
        raise InputError(f"{what} must hold finite numbers, not {values!r}.")
    return numbers


def _check_labels(labels: Sequence[Any], names: Sequence[str], what: str) -> None:
    for label in labels:
        if label not in names:
            raise InputError(
                f"{what} names {label!r}, which is not among {some(names, 12)}.{suggestion(str(label), names)}"
            )


def stated_beta(params: Any, names: Sequence[str], needed: Sequence[str], defaults: Mapping[str, float]) -> Floats:
    """(columns of X,): `params` laid over the `defaults` values. Together they must cover the `needed` columns."""
    if not isinstance(params, Mapping | pd.Series):
        if (values := _numbers(params, "params")).shape != (len(needed),):
            raise InputError(f"params must be a dict by label, or have a value for each of {some(needed, 12)}.")
        params = dict(zip(needed, values, strict=True))
    labels = list(params.keys())
    _check_labels(labels, names, "params")
    if len(set(labels)) < len(labels):
        raise InputError("params gives a coefficient twice.")
    given = {**defaults, **params}
    if missing := [name for name in needed if name not in given]:
        raise InputError(f"params has no value for {some(missing, 12)}. Give 0 for no effect.")
    beta = [_numbers(given.get(name, 0), f"params[{name!r}]") for name in names]
    if any(value.ndim for value in beta):
        raise InputError("params must have one number for each coefficient.")
    return np.array(beta)


def stated_roots(varcorr: Any, spec: ModelSpec, defaults: Sequence[Floats]) -> tuple[list[Floats], float | None]:
    """Per term a root of its covariance, from `varcorr` or else the `defaults`; and any residual variance in it."""
    groups = _from_table(varcorr) if isinstance(varcorr, pd.DataFrame) else varcorr
    if not isinstance(groups, Mapping):
        raise InputError("varcorr must be a frame like a fit's varcorr, or a dict such as {'subject': variance}.")
    groups, scale = dict(groups), None
    if "Residual" in groups and all(factor.name != "Residual" for factor in spec.factors):
        groups[None] = groups.pop("Residual")
    if None in groups:
        residual = _numbers(groups.pop(None), "The residual variance")
        if residual.ndim or not residual > 0:
            raise InputError(f"The residual variance must be one positive number, not {residual}.")
        scale = float(residual)
    roots = dict(enumerate(defaults))
    for group, value in groups.items():
        f = factor_named(spec, group)
        terms = [t for t, term in enumerate(spec.random) if term.factor == f]
        entries = _entries(value, spec.effect_names(f), f"varcorr[{group!r}]")
        used = set()
        for t in terms:
            term = spec.random[t]
            pairs = [
                (a, b) for a in term.names for b in term.names if a == b or TERM_FORMS[term.structure].has_covariances
            ]
            used |= set(pairs)
            roots[t] = _root({pair: entries[pair] for pair in pairs if pair in entries}, term.names, term.text)
        if unused := [pair for pair, entry in entries.items() if entry and pair not in used]:
            a, b = unused[0]
            raise InputError(f"varcorr has a covariance of {a} with {b} in {group}, where the formula has none.")
    if missing := [term.text for t, term in enumerate(spec.random) if t not in roots]:
        raise InputError(f"varcorr has no variance for {' or '.join(missing)}.")
    return [roots[t] for t in range(len(roots))], scale


def _entries(value: Any, names: list[str], what: str) -> Entries:
    """From a variance, variances, a matrix, or a dict whose keys are names and pairs of names."""
    if isinstance(value, pd.DataFrame):
        value = {(a, b): entry for b, column in value.items() for a, entry in column.items()}
    elif not isinstance(value, Mapping | pd.Series):
        matrix = np.atleast_1d(_numbers(value, what))
        matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
        if matrix.shape != (len(names),) * 2:
            raise InputError(f"{what} must have a variance for each of {some(names, 12)}, or be their matrix.")
        value = {(names[i], names[j]): entry for (i, j), entry in np.ndenumerate(matrix)}
    entries: Entries = {}
    for key, entry in value.items():
        a, b = key if isinstance(key, tuple) and len(key) == 2 else (key, key)
        _check_labels((a, b), names, what)
        if (number := _numbers(entry, what)).ndim:
            raise InputError(f"{what} must have one number for {key!r}.")
        if not np.isclose(entries.get((a, b), number), number, rtol=1e-8, atol=0):
            raise InputError(f"{what} is not symmetric: it has two values for {a} with {b}.")
        entries[a, b] = entries[b, a] = float(number)
    return entries


def _root(entries: Entries, names: Sequence[str], text: str) -> Floats:
    """A square root of one term's covariance, which must be positive semi-definite."""
    if missing := [name for name in names if (name, name) not in entries]:
        raise InputError(f"varcorr has no variance for {some(missing, 12)} in {text}.")
    cov = np.array([[entries.get((a, b), 0.0) for b in names] for a in names])
    sds = np.sqrt(np.abs(cov.diagonal()))
    correlation = cov / np.where(sds > 0, sds, 1) / np.where(sds > 0, sds, 1)[:, None]
    if np.linalg.eigvalsh(correlation)[0] < -1e-8 or cov[sds == 0].any():
        raise InputError(
            f"varcorr does not give {text} a covariance matrix: a variance is negative, or the correlations are "
            "impossible. It takes variances and covariances, not SDs and correlations."
        )
    return sds[:, None] * symmetric_root(correlation)


def _from_table(table: pd.DataFrame) -> dict[str | None, Any]:
    """From the rows of a fit's `varcorr`, which may have either or both of `vcov` and `sdcor`. None is the residual."""
    columns = [name for name in ("vcov", "sdcor") if name in table]
    if not columns or not {"group", "term1"} <= set(table.columns):
        raise InputError("A frame given as varcorr needs the columns group, term1, term2, and vcov or sdcor.")
    table = table.reindex(columns=["group", "term1", "term2", *columns])
    first = table.term1.astype(object).fillna("").tolist()
    second = [a if pd.isna(b) else b for a, b in zip(first, table.term2, strict=True)]
    keys = list(zip(table.group, first, second, strict=True))
    if len(set(keys)) < len(keys):
        raise InputError("varcorr has two rows for one variance or covariance.")
    values = vcov = _numbers(table.vcov.tolist(), "varcorr's vcov") if "vcov" in table else None
    if "sdcor" in table:
        sdcor = dict(zip(keys, _numbers(table.sdcor.fillna(0).tolist(), "varcorr's sdcor"), strict=True))
        spread = np.array([sdcor.get((g, a, a), 0) * sdcor.get((g, b, b), 0) for g, a, b in keys])
        values = spread * [np.sign(each) if a == b else each for (_, a, b), each in sdcor.items()]
        if vcov is not None and (differ := np.abs(values - vcov) > 1e-3 * np.abs(spread)).any():
            raise InputError(
                f"In varcorr, vcov and sdcor disagree for {' '.join(dict.fromkeys(keys[differ.argmax()])).strip()}. "
                "After changing one of these columns, drop the other."
            )
    groups: dict[str | None, Any] = {}
    for (group, a, b), value in zip(keys, values if vcov is None else vcov, strict=True):  # type: ignore[arg-type]
        key = None if group == "Residual" and not a else group
        groups[key] = {**groups.get(key, {}), (a, b): value} if a else value
    return groups
