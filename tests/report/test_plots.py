"""What the figures draw, read back from their artists and held against values found another way."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats

from linmix import InputError, datasets, fit


@pytest.fixture(autouse=True)
def closed():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def sleep():
    return datasets.load("sleepstudy")


@pytest.fixture(scope="module")
def slopes(sleep):
    return fit("Reaction ~ Days + (Days | Subject)", sleep)


def dots(ax):
    return np.vstack([each.get_offsets() for each in ax.collections if isinstance(each, PathCollection)])


def bands(ax):
    """Per band, its lower and upper limits by x."""
    outlines = (each.get_paths()[0].vertices for each in ax.collections if isinstance(each, PolyCollection))
    return [pd.Series(y).groupby(x).agg(["min", "max"]) for x, y in map(np.transpose, outlines)]


@pytest.fixture(scope="module")
def moderated():
    """Simulated: a positive response whose slope on x depends on a continuous z, in two arms at three sites."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=240), "z": rng.normal(size=240), "g": np.arange(240) // 8})
    data = data.assign(arm=["a", "b"] * 120, site=list("uvw") * 80)
    data["y"] = np.exp(0.3 * (data.x * (1 + data.z) + rng.normal(size=30)[data.g] + rng.normal(size=240)))
    return fit("log(y) ~ x * z + arm * site + (1 | g)", data), data


def ticks(axis):
    return [text.get_text() for text in axis.get_ticklabels()]


def keyed(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def rings_and_dots(ax):
    return [line.get_xydata() for line in ax.lines if line.get_marker() == "o"]


def rendered(figure):
    """Draw it, see that no label is cut off, and return its texts."""
    figure.savefig(io.BytesIO(), dpi=figure.dpi, format="raw")
    for ax in figure.axes:
        for box in (part.get_window_extent() for part in (ax.xaxis.label, ax.yaxis.label, ax.get_legend()) if part):
            assert box.width == 0 or all(figure.bbox.padded(2).contains(*corner) for corner in box.corners())
    return [text for text in figure.findobj(Text) if text.get_text()]


def test_residuals_are_scaled_by_sigma_and_weights(sleep):
    w = 1 + sleep.Days % 3
    res = fit("Reaction ~ Days + offset(Days^2) + (1 | Subject)", sleep, weights=w)
    scaled = res.resid * np.sqrt(w) / res.sigma
    residuals, scale, qq, _ = res.plot_diagnostics().axes
    assert_allclose(dots(residuals), np.c_[res.fittedvalues, scaled])
    assert_allclose(dots(scale)[:, 1], scaled.abs() ** 0.5)
    assert_allclose(qq.lines[0].get_xydata(), np.c_[stats.norm.ppf((np.arange(180) + 0.5) / 180), np.sort(scaled)])


def test_correlated_residuals_are_whitened(sleep):
    res = fit("Reaction ~ Days", sleep, residual="ar1(Days | Subject)")
    root = np.linalg.cholesky(res.residual_cov())
    (ax,) = res.plot_diagnostics("residuals").axes
    assert ax.get_ylabel() == "Whitened residual"
    assert_allclose(dots(ax)[:, 1], np.linalg.solve(root, res.resid.to_numpy().reshape(18, 10).T).T.ravel())


def test_the_tilt_from_shrinkage_is_marked():
    rng = np.random.default_rng(0)
    g, x = np.arange(900) // 3, rng.normal(size=900)
    data = {"g": g, "x": x, "y": 0.3 * x + rng.normal(size=300)[g] + rng.normal(size=900)}
    (ax,) = fit("y ~ x + (1 | g)", data).plot_diagnostics("residuals").axes
    assert keyed(ax) == ["Tilt due to shrinkage"]
    assert_allclose(np.polyfit(*ax.lines[-1].get_data(), 1), np.polyfit(*dots(ax).T, 1), atol=1e-8)
    assert fit("y ~ x", data).plot_diagnostics("residuals").axes[0].get_legend() is None


@pytest.mark.parametrize("related", [False, True])
def test_blups_are_standardised_by_their_own_sd(sleep, related):
    data = sleep.sample(100, random_state=0)
    levels = data.Subject.cat.categories
    K = np.eye(18) + related * (0.6 ** abs(np.subtract.outer(range(18), range(18))) + np.diag(np.arange(18) / 9))
    cov = {"Subject": pd.DataFrame(K, levels, levels)} if related else None
    res = fit("Reaction ~ Days + (1 | Subject)", data, cov=cov)
    X, Z, G = np.c_[np.ones(100), data.Days], pd.get_dummies(data.Subject).to_numpy(float), res.varcorr.vcov[0] * K
    W = np.linalg.inv(Z @ G @ Z.T + res.scale * np.eye(100))
    P = W - W @ X @ np.linalg.solve(X.T @ W @ X, X.T @ W)
    expected = G @ Z.T @ P @ data.Reaction.to_numpy() / np.sqrt(np.diag(G @ Z.T @ P @ Z @ G))
    assert_allclose(res.plot_diagnostics("effects").axes[0].lines[0].get_ydata(), np.sort(expected), rtol=1e-6)


@pytest.mark.parametrize("kind", ["deviation", "total"])
def test_each_interval_stands_at_its_level(slopes, kind):
    table = slopes.blups(kind, alpha=0.2)
    for ax in slopes.plot_blups(kind=kind, alpha=0.2).axes:
        term = ax.get_title("left")
        rows = table[table.term == term].set_index("level").rename(str).loc[ticks(ax.yaxis)]
        assert_allclose(ax.lines[1].get_xydata(), np.c_[rows.estimate, range(18)])
        assert_allclose(np.array(ax.collections[0].get_segments())[..., 0], rows[["lower", "upper"]])
        assert ax.lines[0].get_xdata()[0] == slopes.params[term] * (kind == "total")
        assert "80%" in ax.get_xlabel()


def test_shrinkage_goes_from_own_lines_to_coef(sleep, slopes):
    own, blups = rings_and_dots(slopes.plot_shrinkage().axes[0])
    assert_allclose(own, [np.polyfit(d.Days, d.Reaction, 1)[::-1] for _, d in sleep.groupby("Subject", observed=True)])
    assert_allclose(blups, slopes.coef()["Subject"])


def test_a_singular_fit_shrinks_all_the_way(load):
    data = load("Dyestuff2")
    res = fit("Yield ~ (1 | Batch)", data)
    (ax,) = res.plot_shrinkage().axes
    own, blups = rings_and_dots(ax)
    means = data.groupby("Batch").Yield.mean().sort_values()
    assert ticks(ax.yaxis) == [f"{batch} (5)" for batch in means.index]
    assert_allclose(own[:, 0], means)
    assert_allclose(blups[:, 0], data.Yield.mean())
    assert len(res.plot_diagnostics().axes) == 3


def test_crossed_factors_get_a_panel_each(load):
    data = load("Penicillin")
    for ax, group in zip(
        fit("diameter ~ (1 | plate) + (1 | sample)", data).plot_shrinkage().axes, ["plate", "sample"], strict=True
    ):
        assert_allclose(rings_and_dots(ax)[0][:, 0], np.sort(data.groupby(group).diameter.mean()))


def test_each_panel_has_its_rows_and_lines(sleep, slopes):
    for ax in slopes.plot_fit("Days").axes:
        level = int(ax.get_title())
        assert_allclose(dots(ax), sleep.loc[sleep.Subject == level, ["Days", "Reaction"]])
        for line, (a, b) in zip(ax.lines, [slopes.coef()["Subject"].loc[level], slopes.params], strict=True):
            assert_allclose(line.get_ydata(), a + b * line.get_xdata())


def test_points_are_adjusted_to_what_is_held(load):
    cars = load("mtcars")
    res = fit("mpg ~ poly(wt, 2) + cyl", cars)
    (ax,) = res.plot_fit("wt", at={"cyl": 6}).axes
    assert "adjusted to cyl = 6" in ax.get_ylabel()
    assert_allclose(dots(ax)[:, 1], cars.mpg - res.params["cyl"] * (cars.cyl - 6))
    x, y = ax.lines[0].get_data()
    assert_allclose(y, res.predict(pd.DataFrame({"wt": x, "cyl": 6})))


def test_holding_a_grouping_column_leaves_each_level_its_own_blup(load):
    res = fit("yield ~ nitro + Variety + (1 | Block/Variety)", load("Oats"))
    axes = res.plot_fit("nitro", "Variety:Block", at={"Variety": "Golden Rain"}).axes
    blocks, plots = (res.ranef()[name]["Intercept"] for name in ("Block", "Variety:Block"))
    expected = [res.params["Intercept"] + b + blocks[level.split(":")[1]] for level, b in plots.items()]
    assert_allclose([ax.lines[0].get_ydata()[0] for ax in axes], expected)


def test_what_is_not_estimable_is_not_drawn(load):
    oats = load("Oats").query("Variety != 'Victory' or Block != 'I'")
    res = fit("yield ~ nitro + Variety * Block", oats)
    with pytest.raises(InputError, match="holds Block = I, and there the model has no estimate for 20"):
        res.plot_fit("nitro", at={"Block": "I"})
    assert len(res.plot_fit("nitro", at={"Block": "II"}).axes[0].lines) == 3
    (ax,) = res.emmeans("Variety").plot().axes
    assert np.isnan(ax.lines[0].get_ydata()).tolist() == [False, False, True]


@pytest.mark.parametrize("type", [None, "response"])
def test_a_continuous_moderator_has_a_line_and_band_at_three_values(moderated, type):
    res, data = moderated
    held, values = {"arm": "a", "site": "u"}, data.z.mean() + data.z.std() * np.array([-1, 0, 1])
    (ax,) = res.plot_fit("x", by="z", at=held, alpha=0.2, type=type).axes
    assert keyed(ax) == [f"z = {value:.4g}" for value in values]
    for value, line, band in zip(values, ax.lines, bands(ax), strict=True):
        new = pd.DataFrame({"x": line.get_xdata(), "z": value, **held})
        wanted = res.predict_interval(new, re=False, alpha=0.2, type=type)
        assert_allclose(np.c_[line.get_ydata(), band], wanted[["estimate", "lower", "upper"]], atol=1e-10)
    nearest = values[abs(data.z.to_numpy()[:, None] - values).argmin(1)]
    y = np.log(data.y) + res.predict(data.assign(z=nearest, **held), re=False) - res.predict(data, re=False)
    assert_allclose(np.sort(dots(ax)[:, 1]), np.sort(np.exp(y) if type else y))


def test_the_population_alone_and_without_a_band(sleep, slopes):
    (ax,) = slopes.plot_fit("Days", group=False).axes
    assert (len(ax.lines), len(bands(ax))) == (1, 1)
    assert_allclose(dots(ax), sleep[["Days", "Reaction"]])
    assert not bands(slopes.plot_fit("Days", group=False, band=False).axes[0])


def test_a_third_column_gets_panels(moderated):
    res = moderated[0]
    figure = res.plot_fit("x", False, by="z", panels="site", at={"z": [-1, 1], "arm": "b"})
    assert [ax.get_title() for ax in figure.axes] == ["site = u", "site = v", "site = w"]
    for ax, site in zip(figure.axes, "uvw", strict=True):
        assert len(dots(ax)) == 80
        for line, z in zip(ax.lines, [-1, 1], strict=True):
            new = pd.DataFrame({"x": line.get_xdata(), "z": z, "arm": "b", "site": site})
            assert_allclose(line.get_ydata(), res.predict(new, re=False))
    rendered(figure)


def test_means_along_a_covariate_have_bands_and_panels(moderated):
    at = {"x": np.linspace(-2, 2, 20), "z": [-0.977950773088673, 1]}
    means = moderated[0].emmeans("~ x | z * site", at=at, type="response")
    figure = means.plot()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["-0.978", "1"]
    for ax, (_, rows) in zip(figure.axes, means.table.groupby("site"), strict=True):
        assert_allclose(np.vstack(bands(ax)), rows[["lower", "upper"]])
    assert len(means.plot(panels=[]).axes[0].lines) == 6


def test_contrasts_are_drawn_against_what_they_are_tested_against(moderated):
    pairs = moderated[0].emmeans("site", type="response").pairs()
    (ax,) = pairs.test(margin=np.log(1.25)).plot().axes
    assert_allclose([line.get_ydata()[0] for line in ax.lines[1:]], [0.8, 1.25])
    (ax,) = pairs.test(side="greater").plot().axes
    assert_allclose(np.array(ax.collections[0].get_segments())[:, 1, 1], ax.get_ylim()[1])


def test_dates_run_along_a_date_axis(sleep):
    data = sleep.assign(date=pd.Timestamp("2020-03-01") + pd.to_timedelta(sleep.Days, "D"))
    res = fit("Reaction ~ date + (1 | Subject)", data)
    (ax,) = res.plot_fit("date", levels=[308]).axes
    assert_allclose(ax.lines[0].get_ydata(), res.fittedvalues[:10])
    assert_allclose(ax.lines[0].get_xdata(), plt.matplotlib.dates.date2num(data.date[:10]))


@pytest.mark.parametrize(("name", "by"), [("nitro", "Variety"), ("Variety", "nitro")])
def test_means_have_a_colour_for_each_level_of_by(load, name, by):
    means = fit("log(yield) ~ Variety * factor(nitro) + (1 | Block)", load("Oats")).emmeans(name, by, type="response")
    (ax,) = means.plot().axes
    assert ax.get_ylabel() == "yield, with 95% interval"
    groups = means.table.groupby(by)
    assert keyed(ax) == [str(level).removesuffix(".0") for level, _ in groups]
    for (_, rows), line, bars in zip(groups, ax.lines, ax.collections, strict=True):
        assert_allclose(line.get_ydata(), rows.estimate)
        assert_allclose(np.array(bars.get_segments())[..., 1], rows[["lower", "upper"]])
        assert_allclose(np.diff(line.get_xdata()), 0.2 if name == "nitro" else 1)


def test_long_labels_fit_and_one_mean_is_drawn(load):
    res = fit("distance ~ age * Sex + (1 | Subject)", load("Orthodont"))
    texts = [text.get_text() for text in rendered(res.emtrends("Sex", "age").plot())]
    assert "slope of distance on age,\nwith 95% interval" in texts
    assert_allclose(res.emmeans().plot().axes[0].lines[0].get_ydata(), res.emmeans().table.estimate)


def test_names_are_never_markup():
    rng = np.random.default_rng(0)
    levels = ["_a", "$x^$", "b_$c$", r"$\bad$", "100%"]
    g, x = np.arange(60) // 12, rng.normal(size=60)
    y = 2 * rng.normal(size=5)[g] + rng.normal(size=5)[g] * x + rng.normal(size=60)
    data = {"_g$^$": np.array(levels)[g], "_x$^$": x, "_f": ["_u", "$v^$"] * 30, "$y_^$": y}
    res = fit("`$y_^$` ~ `_x$^$` + `_f` + (`_x$^$` | `_g$^$`)", data)
    figures = {
        "_g$^$: _x$^$": res.plot_diagnostics("effects"),
        r"$\bad$": res.plot_blups(term="_x$^$"),
        "b_$c$": res.plot_shrinkage(),
        "_f = _u": res.plot_fit("_x$^$", levels=levels[:2]),
        "_u": res.emmeans("_x$^$", "_f").plot(),
    }
    for name, figure in figures.items():
        texts = rendered(figure)
        assert name in [text.get_text() for text in texts]
        assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())


def test_fifty_thousand_groups_need_few_artists():
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(50_000), rng.integers(1, 5, 50_000))
    x, b = rng.normal(size=len(g)), rng.normal(size=(2, 50_000))
    res = fit("y ~ x + (x | g)", {"g": g, "x": x, "y": b[0, g] + b[1, g] * x + rng.normal(size=len(g))})
    cloud, lines, checks = res.plot_shrinkage(term="x"), res.plot_fit("x"), res.plot_diagnostics()
    for figure in (cloud, lines, checks, res.plot_blups(), res.plot_shrinkage()):
        assert all(len(ax.get_children()) < 150 for ax in figure.axes)
    assert keyed(lines.axes[0]) == ["g (60 of 50,000)", "Population"]
    assert lines.axes[0].collections[0].get_array().sum() == len(g)
    assert_allclose(checks.axes[2].lines[0].get_ydata()[[0, -1]], res.resid.agg(["min", "max"]) / res.sigma)
    # Slopes from two rows run into the thousands, and the axis says how many it leaves out.
    assert np.ptp(cloud.axes[0].get_xlim()) < 40
    assert f"far out, {(np.bincount(g) == 1).sum():,} with none" in cloud.axes[0].get_xlabel().replace("\n", " ")


def test_one_panel_is_drawn_on_the_given_axes(slopes):
    calls = [
        lambda ax: slopes.plot_diagnostics("qq", ax=ax),
        lambda ax: slopes.plot_blups(term="Days", ax=ax),
        lambda ax: slopes.plot_shrinkage(ax=ax),
        lambda ax: slopes.plot_fit("Days", ax=ax),
        lambda ax: slopes.emmeans("Days", at={"Days": [0, 9]}).plot(ax=ax),
    ]
    for call in calls:
        figure, ax = plt.subplots()
        assert call(ax) is figure
        assert ax.lines and plt.get_fignums() == [figure.number]
        rendered(figure)
        plt.close(figure)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda res: res.plot_blups(ax=plt.gca()), "2 panels.*term="),
        (lambda res: res.plot_diagnostics("qq", ax=plt.gcf()), "one matplotlib Axes"),
        (lambda res: res.plot_blups("Subjects"), "Subject"),
        (lambda res: res.plot_fit("days"), "Did you mean 'Days'"),
        (lambda res: res.plot_fit("Days", levels=[1]), "not levels of Subject"),
    ],
)
def test_refusals(slopes, call, message):
    with pytest.raises(InputError, match=message):
        call(slopes)
