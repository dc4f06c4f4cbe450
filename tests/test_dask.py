"""A Dask frame gives the fit that its rows give in memory, and any executor gives what one process gives."""

import operator
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import linmix
from linmix import InputError
from linmix.fitting import refits

dd = pytest.importorskip("dask.dataframe")
distributed = pytest.importorskip("distributed")

rng = np.random.default_rng(4)
i = np.arange(240)
DATA = pd.DataFrame(
    {
        "g": [f"g{k}" for k in i // 11],  # groups straddle the partitions
        "h": rng.integers(6, size=240),
        "f": np.array(list("cab"))[i // 80],  # and no partition has every level
        "x": rng.normal(size=240) + i / 100,
        "w": i % 7,
    }
)
effects = rng.normal(size=(3, 22))
DATA["y"] = DATA.x * (1 + effects[0, i // 11]) + effects[1, i // 11] + effects[2, DATA.h] + rng.normal(size=240)
DATA.loc[48:95, "y"] = np.nan  # a whole partition
DATA["quiet"] = 1e6 + effects[1, i // 11] + 1e-5 * rng.normal(size=240)
PARTS = [slice(0, 0), *(slice(start, start + 48) for start in range(0, 240, 48))]
FORMULA = "y ~ poly(x, 2) + f + (scale(x) | g) + (1 | h)"


def split(data):
    return dd.from_map(lambda rows: data.iloc[rows], PARTS, meta=data[:0])


def assert_same_fit(parted, whole):
    assert parted.llf == pytest.approx(whole.llf, rel=1e-7)
    for table in (operator.attrgetter("varcorr"), *map(operator.methodcaller, ("coef_table", "anova"))):
        assert_frame_equal(table(parted), table(whole), rtol=1e-4)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {"weights": "w"}),
        ("y ~ x * f + offset(w) + (x || f:g)", {"reml": False}),
        ("quiet ~ x + (1 | g)", {}),
        ("y ~ 0 + ns(x, knots = 1) + f", {}),
    ],
)
def test_the_fit_is_that_of_the_whole(formula, options):
    parted, whole = (linmix.fit(formula, data, **options) for data in (split(DATA), DATA))
    assert_same_fit(parted, whole)
    assert_frame_equal(parted.group_sizes(), whole.group_sizes())
    if whole.ngroups:
        assert_frame_equal(parted.blups(), whole.blups(), rtol=1e-4, atol=1e-6, check_dtype=False)
    assert str(parted).splitlines()[:2] == str(whole).splitlines()[:2]


@pytest.fixture(scope="module")
def fits():
    return linmix.fit(FORMULA, split(DATA)), linmix.fit(FORMULA, DATA)


def test_other_inference_needs_no_rows(fits):
    for table in (
        lambda res: res.coef_table(ddf="kenward-roger"),
        lambda res: res.anova(type=3),
        lambda res: res.conf_int(),
        lambda res: res.coef()["g"],
        lambda res: res.power(DATA, n=20, seed=1),
    ):
        assert_frame_equal(*map(table, fits), rtol=1e-4, check_index_type=False)


@pytest.mark.parametrize("options", [{"allow_new_levels": True}, {"re": False}, {"re": ["h"]}])
def test_predictions_for_a_dask_frame_are_lazy(fits, options):
    parted, whole = fits
    new, read = DATA.drop(columns="y").assign(x=DATA.x.where(i != 7)).set_axis(i[::-1]), []
    lazy = parted.predict(dd.from_map(lambda rows: read.append(rows) or new.iloc[rows], PARTS, meta=new[:0]), **options)
    assert isinstance(lazy, dd.Series) and not read
    assert_series_equal(lazy.compute(), whole.predict(new, **options), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("fittedvalues", lambda res: res.fittedvalues),
        ("resid", lambda res: res.resid),
        ("marginal_cov", lambda res: res.marginal_cov("g1")),
        ("simulate", lambda res: res.simulate()),
        ("refit", lambda res: res.refit(DATA.y)),
        ("bootstrap", lambda res: res.bootstrap()),
        ("bootstrap", lambda res: res.conf_int(method="bootstrap")),
        ("CR2", lambda res: res.coef_table(robust="CR2")),
        ("fit_many", lambda res: linmix.fit_many("~ x", split(DATA), ["y"])),
        ("power", lambda res: res.power(split(DATA))),
        ("power", lambda res: linmix.power("~ x", split(DATA), params=[0, 1], sigma=1)),
    ],
)
def test_what_needs_the_rows_is_refused_by_name(fits, name, use):
    with pytest.raises(InputError, match=f"{name}.*Dask frame"):
        use(fits[0])


def test_a_pickle_holds_the_files_names_and_no_rows(tmp_path):
    sizes = []
    for copies in (1, 50):
        folder = tmp_path / str(copies)
        dd.from_pandas(pd.concat([DATA] * copies, ignore_index=True), npartitions=3).to_parquet(folder)
        res = linmix.fit("y ~ x + f + (1 | g)", dd.read_parquet(folder))
        sizes.append(len(stored := pickle.dumps(res)))
        assert_same_fit(pickle.loads(stored), res)
        shutil.rmtree(folder)
        assert str(pickle.loads(stored)) == str(res)
    assert sizes[1] < 1.1 * sizes[0]


def test_a_result_pickles_when_its_frame_was_made_by_a_lambda(fits):
    assert_same_fit(pickle.loads(pickle.dumps(fits[0])), fits[1])


def test_rows_that_change_after_the_fit_are_refused():
    source = [DATA]
    res = linmix.fit("y ~ x + (1 | g)", dd.from_map(lambda rows: source[0].iloc[rows], PARTS, meta=DATA[:0]))
    source[0] = DATA[:-1]
    with pytest.raises(InputError, match="had 192 usable rows, and now has 191"):
        res.r2()


@pytest.fixture(scope="module")
def cluster():
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_port=0, dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as client:
        yield client


def test_a_cluster_gives_the_fit_of_the_whole(client, fits):
    with distributed.get_task_stream(client) as stream:
        assert_same_fit(linmix.fit(FORMULA, split(DATA)), fits[1])
    assert len({task["worker"] for task in stream.data}) == 2


def many_fits(executor):
    res = linmix.fit("y ~ x + (x | g)", DATA)
    boot = res.bootstrap(25, seed=1, statistic=operator.attrgetter("aic"), executor=executor)
    Y = res.simulate(25, seed=1).mask(np.eye(240, 25, -20, dtype=bool) & (np.arange(25) < 2))
    many = linmix.fit_many("~ x + (x | g)", DATA, Y.assign(zeros=0), executor=executor)
    power = res.power(DATA, params={"x": 0.4}, n=25, seed=1, executor=executor)
    return boot.params, boot.varcorr, boot.statistic, many.coef_table(), many.anova(executor=executor), power


def test_a_seed_gives_the_same_with_any_executor(client, monkeypatch):
    monkeypatch.setattr(refits, "CHUNK_FITS", 10)
    expected = many_fits(None)
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(1, get_context("spawn")) as processes:
        for executor in (threads, processes, client):
            for actual, table in zip(many_fits(executor), expected, strict=True):
                assert_frame_equal(actual, table, rtol=1e-9)


def test_a_lambda_reaches_a_cluster_and_is_refused_for_a_process_pool(client, fits):
    boot = fits[1].bootstrap(3, statistic=lambda res: res.params, executor=client)
    assert_allclose(boot.statistic, boot.params)
    with ProcessPoolExecutor(1) as processes, pytest.raises(InputError, match="top level of a module"):
        fits[1].bootstrap(3, statistic=lambda res: res.params, executor=processes)


def test_a_worker_may_be_restarted_midway(client, tmp_path):
    def read(rows):
        """In the fit's second pass, the worker that comes to one partition dies with the sums that it holds."""
        if rows == PARTS[3]:
            (tmp_path / f"{len(earlier := list(tmp_path.iterdir()))}").touch()
            if len(earlier) == 1:
                os._exit(1)
        return DATA.iloc[rows]

    before = set(client.nthreads())
    res = linmix.fit("y ~ x + f + (x | g)", dd.from_map(read, PARTS, meta=DATA[:0]))
    assert_same_fit(res, linmix.fit("y ~ x + f + (x | g)", DATA))
    client.wait_for_workers(2, timeout=60)
    assert len(set(client.nthreads()) - before) == 1


def test_matrices_and_intervals_of_dask_rows_are_refused_by_name():
    data = dd.from_pandas(linmix.datasets.load("sleepstudy"), npartitions=2)
    model = linmix.Model("Reaction ~ Days + (1 | Subject)", data)
    for name in "XZy":
        with pytest.raises(linmix.InputError, match=f"Model.{name} needs all the rows"):
            getattr(model, name)
    with pytest.raises(linmix.InputError, match="predict_interval needs the new rows"):
        model.fit().predict_interval(data)
