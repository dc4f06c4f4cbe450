"""Every kind of model in every format, and in every plot."""

import re
from functools import cache

import numpy as np
from matplotlib.figure import Figure

import linmix
from tests.combinations.cases import DATA, assert_close, assert_same_tests, refused


def assert_shows(case, text):
    """The text holds the terms, the grouping factors, the number of rows and each estimate to three digits."""
    assert not re.search(r"\bnan\b", text, re.IGNORECASE)
    assert str(case.n) in text or case.least_squares
    assert all(name.partition("[")[0] in text for name in [*case.names, *case.groups])
    numbers = np.array(re.findall(r"\d+\.\d+", text), dtype=float)
    for value in [*case.res.params, *case.res.coef_table().se]:
        assert np.isclose(numbers, abs(value), rtol=5e-3).any(), value


def assert_renders(case, report):
    pages = assert_well_formed(report)
    for page in pages:
        assert_shows(case, page)
    assert (str(report), report._repr_html_()) == pages[:2]


def assert_well_formed(report):
    """Return its text, HTML and LaTeX, in which whatever is opened is closed."""
    text, html, latex = report.as_text(), report.as_html(), report.as_latex()
    assert sorted(re.findall(r"<(table|tr|td|th|div)\b", html)) == sorted(re.findall(r"</(table|tr|td|th|div)>", html))
    assert sorted(re.findall(r"\\begin\{(\w+)", latex)) == sorted(re.findall(r"\\end\{(\w+)", latex))
    return text, html, latex


def test_summary(case):
    res, summary = case.res, case.res.summary()
    assert_renders(case, summary)
    assert (str(res), res._repr_html_()) == (summary.as_text(), summary.as_html())
    assert summary.dropped == len(DATA) - case.n


def test_the_summary_holds_the_oracles_values(case):
    summary = case.res.summary()
    assert_close(summary.llf, -case.deviance / 2)
    assert_same_tests(summary.coefficients, case.t_tests(np.eye(case.p)))


def test_table(case):
    """Beside a fit with other fixed effects, so that REML's criteria are refitted."""
    assert_renders(case, linmix.table(case.res, case.fit(f"{case.fixed} + t")))


@cache
def axes():
    return Figure().subplots()


def coordinates(plot):
    """(points, 2): of all that the plot draws. New axes would take most of the time."""
    ax = axes()
    for artist in [*ax.lines, *ax.collections, *ax.texts, *ax.patches]:
        artist.remove()
    plot(ax=ax)
    points = [line.get_xydata() for line in ax.lines] + [each.get_offsets() for each in ax.collections]
    return np.asarray(np.concatenate(points))


def assert_draws(plot, values):
    """Each of the `values` is a coordinate of something that the plot draws."""
    gaps = np.abs(np.subtract.outer(np.asarray(values), coordinates(plot).ravel()))
    assert np.nanmin(gaps, axis=1).max() < 1e-5


def first_effects(case):
    """The first grouping factor and term, and the coefficients of those of its levels that have rows."""
    if not case.random:
        return None, None, []
    effects = case.model.effects
    group, _, term = effects.iloc[0]
    chosen = (effects.group == group) & (effects.term == term) & effects.level.isin(case.rows[group])
    return group, term, (case.model.b + case.fixed_parts @ case.model.beta)[chosen]


def test_plot_diagnostics(case):
    with refused("plot_diagnostics", when=case.is_dask):
        assert_draws(lambda ax: case.res.plot_diagnostics("residuals", ax=ax), case.fitted)


def test_plot_blups(case):
    with refused("plot_blups", when=not case.random):
        group, term, values = first_effects(case)
        assert_draws(lambda ax: case.res.plot_blups(group, term, kind="total", ax=ax), values)


def test_plot_shrinkage(case):
    with refused("plot_shrinkage", when=not case.random or case.is_dask):
        group, term, values = first_effects(case)
        assert_draws(lambda ax: case.res.plot_shrinkage(group, term, ax=ax), values)


def test_plot_fit(case):
    with refused("plot_fit", when=not (case.p or case.random) or case.is_dask):
        along, values = ("x", case.rows.x) if case.p else ("id", case.rows.y)
        assert_draws(lambda ax: case.res.plot_fit(along, ax=ax), values)
