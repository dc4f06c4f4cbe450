"""Where the search starts."""

from __future__ import annotations

import numpy as np

from linmix.arrays import Floats
from linmix.engine.criterion import Criterion
from linmix.engine.products import Products

WIDEST = 12  # columns of a factor beyond which the moment equations cost more than they save


def moment_start(criterion: Criterion) -> Floats:
    """(responses, P): near the covariances under which the least-squares residuals' level totals are as expected."""
    products = criterion.products
    layout, count = products.layout, len(products.border)
    if max(layout.widths) > WIDEST:
        covs = [np.tile(np.eye(term.structure.size), (count, 1, 1)) for term in layout.terms]
    else:
        covs = _moment_estimates(products, criterion.known_scale)
    parts = []
    for term, cov in zip(layout.terms, covs, strict=True):
        values, vectors = np.linalg.eigh(cov)
        values = np.maximum(values, 0.02 * layout.levels[term.factor] / products.n + 0.1 * np.abs(values))
        parts.append(term.structure.nearest((vectors * values[:, None]) @ vectors.mT))
    return np.concatenate(parts, axis=1)


def _moment_estimates(products: Products, known_scale: float | None) -> list[Floats]:
    """Henderson's first method, for slopes too: equate Σⱼ aⱼaⱼᵀ/nⱼ and eᵀe, with a = Zᵀe, to their expectations."""
    layout, border = products.layout, products.border
    ends = np.cumsum([0] + [k * k for k in layout.widths])
    at = [slice(start, stop) for start, stop in zip(ends[:-1], ends[1:], strict=True)]
    # The unknowns are the entries of each factor's covariance and then σ², and there is an equation for each.
    expected, observed = np.zeros((ends[-1] + 1,) * 2), np.empty((len(border), ends[-1] + 1))
    weights = [1 / (1e-3 + own.trace()) for own in products.own]

    def add(f: int, g: int, blocks: Floats, weight: Floats) -> None:
        k, width, _ = blocks.shape
        flat = blocks.reshape(k * width, -1)
        expected[at[f], at[g]] += (
            ((flat * weight) @ flat.T).reshape(k, width, k, width).swapaxes(1, 2).reshape(k * k, -1)
        )

    for f, own in enumerate(products.own):
        add(f, f, own, weights[f])
        expected[at[f], -1], expected[-1, at[f]] = (own @ weights[f]).ravel(), own.sum(2).ravel()
        totals = layout.part(border.cross[:, -1], f)
        observed[:, at[f]] = ((totals * weights[f]) @ totals.mT).reshape(len(border), -1)
    for (f, g), links in products.links.items():
        add(f, g, links.values, weights[f][links.rows])
        add(g, f, links.values.swapaxes(0, 1), weights[g][links.columns])
    expected[-1, -1], observed[:, -1] = products.n - products.p, border.gram[:, -1, -1]

    spans = [term.structure.span() for term in layout.terms]
    stops = np.cumsum([len(span) for span in spans])
    allowed = np.zeros((stops[-1] + 1, ends[-1] + 1))
    for term, columns, span, stop in zip(layout.terms, layout.columns, spans, stops, strict=True):
        k = layout.widths[term.factor]
        allowed[stop - len(span) : stop, at[term.factor]].reshape(-1, k, k)[:, columns, columns] = span
    allowed[-1, -1] = 1
    system, sides = allowed @ expected @ allowed.T, observed @ allowed.T
    if known_scale is not None:
        system[-1], sides[:, -1] = allowed[:, -1], known_scale
    system.flat[:: len(system) + 1] += 1e-9 * system.diagonal() + 1e-12
    solved = np.linalg.solve(system, sides.T).T @ allowed
    scale = np.maximum(solved[:, -1], 0.01 * observed[:, -1] / products.n) if known_scale is None else solved[:, -1]
    solved = np.nan_to_num(solved / scale[:, None], posinf=0, neginf=0)
    return layout.split_terms([solved[:, part].reshape(-1, k, k) for part, k in zip(at, layout.widths, strict=True)])


def starts(criterion: Criterion) -> Floats:
    """(S, responses, P): the starts of each response's search, of which the best optimum is kept."""
    return moment_start(criterion)[None]
