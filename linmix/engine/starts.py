"""Where the search starts."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from linmix.arrays import Flags, Floats, Ints
from linmix.engine.criterion import Criterion
from linmix.engine.guesses import completed, has_correlations, varied
from linmix.engine.products import Products

CHEAP = 3e7  # operations per evaluation, below which a few more evaluations cost next to nothing
EXCESS = 1.2  # the ratio of mean squares beyond which levels are taken to disagree
UNLIKE = 0.25  # the spread of the levels' cross-products, over their mean, beyond which a design is unbalanced
WIDEST = 12  # columns of a factor beyond which the moment equations cost more than they save


def first_start(criterion: Criterion) -> Floats:
    """(responses, P): near the covariances under which the least-squares residuals' level totals are as expected."""
    products = criterion.products
    layout, count = products.layout, len(products.border)
    if not 0 < max(layout.widths, default=0) <= WIDEST:
        covs = [np.tile(np.eye(term.structure.size), (count, 1, 1)) for term in layout.terms]
    else:
        covs = _moment_estimates(products, criterion.known_scale)
    parts = [np.empty((count, 0))]
    for term, cov in zip(layout.terms, covs, strict=True):
        values, vectors = np.linalg.eigh(cov)
        values = np.maximum(values, 0.02 * layout.levels[term.factor] / products.n + 0.1 * np.abs(values))
        parts.append(term.structure.nearest((vectors * values[:, None]) @ vectors.mT))
    return completed(criterion, np.concatenate(parts, axis=1))


def _moment_estimates(products: Products, known_scale: float | None) -> list[Floats]:
    """Henderson's first method, for slopes too: equate Σⱼ aⱼaⱼᵀ/nⱼ and eᵀe, with a = Zᵀe, to their expectations."""
    layout, border = products.layout, products.border
    ends = np.cumsum([0] + [k * k for k in layout.widths])
    at = [slice(start, stop) for start, stop in pairwise(ends)]
    # The unknowns are the entries of each factor's covariance and then σ², and there is an equation for each.
    expected, observed = np.zeros((ends[-1] + 1,) * 2), np.empty((len(border), ends[-1] + 1))
    weights = [1 / (1e-3 + own.trace()) for own in products.own]

    def add(f: int, g: int, blocks: Floats, weight: Floats) -> None:
        k, width, _ = blocks.shape
        flat = blocks.reshape(k * width, -1)
        squares = ((flat * weight) @ flat.T).reshape(k, width, k, width)
        expected[at[f], at[g]] += squares.swapaxes(1, 2).reshape(k * k, -1)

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


def _from_covs(criterion: Criterion, phi: Floats, covs: Sequence[Floats]) -> Floats:
    """(S, responses, P): `phi` with the random terms' parameters set to match each of `covs`, per term (S, k, k)."""
    points = np.tile(phi, (len(covs[0]) if covs else 1, 1, 1))
    for term, span, cov in zip(criterion.products.layout.terms, criterion.spans, covs, strict=False):
        points[..., span] = term.structure.nearest(cov)[:, None]
    return points


def may_have_another(criterion: Criterion, phi: Floats, rss: Floats) -> Flags:
    """Which responses may have a better optimum than `phi`, where they have this `rss`.

    Several optima need levels that disagree. Either there are few of them, unlike in what they show. Or an outlying
    level, or a covariate that acts differently between levels and within them, has been left in the residual. Then the
    part of the rss that huge variances would remove is more than its share, which in a balanced design it equals.
    """
    products = criterion.products
    layout = products.layout
    if criterion.work < CHEAP and has_correlations(criterion):
        return np.ones(len(phi), dtype=bool)
    if not layout.terms:
        return np.zeros(len(phi), dtype=bool)
    doubtful = np.zeros(len(phi), dtype=bool)
    if criterion.count > 1 and criterion.work < CHEAP and (few := _few_levels(criterion, phi)).any():
        doubtful = few & any(own.std(2).max() > UNLIKE * own.trace().mean() / len(own) for own in products.own)
    if doubtful.all():
        return doubtful

    def read(phi: Floats, members: Ints) -> list[Floats]:
        state = criterion.at(phi, members)
        return [state.rss, state.logdet]

    # The share is the rank of Z, which is how fast logdet grows. A costly model makes do with the number of columns.
    count, ranked = len(phi), criterion.work < CHEAP
    huge = _from_covs(criterion, phi, [np.multiply.outer([1e4, 1e5], np.eye(t.structure.size)) for t in layout.terms])
    members = np.arange(count + ranked) % count
    within, logdet = criterion.map(read, huge.reshape(2 * count, -1)[: len(members)], members)
    df = products.n - products.p * criterion.reml
    share = min((logdet[-1] - logdet[0]) / np.log(10) if ranked else layout.size, df - 0.5)
    return doubtful | (rss - within[:count] > EXCESS * share * (criterion.known_scale or within[:count] / (df - share)))


def _few_levels(criterion: Criterion, phi: Floats) -> Flags:
    """(responses,): for a factor's width. A wide term that is short of rank has many ways to be so, and needs more."""
    layout = criterion.products.layout
    few = np.full(len(phi), any(m < max(8, k * (k + 2)) for k, m in zip(layout.widths, layout.levels, strict=True)))
    for term, span in zip(layout.terms, criterion.spans, strict=True):
        if (k := term.structure.size) > 2 and layout.levels[term.factor] < 5 * k * (k + 2):
            few |= term.structure.rank(phi[:, span]) < k
    return few


def further_starts(criterion: Criterion, phi: Floats) -> Floats:
    """(S, responses, P): large variances; and unless the model is costly, small ones and some in fixed random axes."""
    layout = criterion.products.layout
    count = 1 if criterion.work >= CHEAP else min(2 * criterion.count + 2 * (criterion.count > 1), 14)
    rng, covs = np.random.default_rng(0), []
    for term in layout.terms:
        k = term.structure.size
        axes = np.linalg.qr(rng.normal(size=(count, k, k)))[0]
        values = 10 ** rng.uniform(-3, 2.5, size=(count, 1, k))
        values[:1], values[1:2] = 100, 0.3 * layout.levels[term.factor] / criterion.products.n
        covs.append((axes * values) @ axes.mT)
    return varied(criterion, _from_covs(criterion, phi, covs))
