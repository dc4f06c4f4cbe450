"""A fit leaves the user's process as it found it."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from threadpoolctl import ThreadpoolController

import linmix
from linmix import progress
from linmix.linalg import threads
from linmix.linalg.threads import WORTH_THREADS, one_thread, threads_for

SLEEP = linmix.datasets.load("sleepstudy")
FORMULA = "Reaction ~ Days + (Days | Subject)"
BLAS = ThreadpoolController().select(user_api="blas")


def counts():
    return {library.num_threads for library in BLAS.lib_controllers}


def counts_under_limit(limit):
    with BLAS.limit(limits=limit):
        return counts()


@pytest.fixture
def two_threads():
    """BLAS has two threads, and no thread controls that setting."""
    with BLAS.select(user_api=[]).limit():
        limiter = BLAS.limit(limits=2)
    try:
        if counts() != {2}:
            pytest.skip("this BLAS has no thread setting")
        yield
    finally:
        with BLAS.select(user_api=[]).limit():
            limiter.restore_original_limits()


@one_thread()
def small_and_large_work():
    before = counts()
    with threads_for(WORTH_THREADS / 2):
        small = counts()
    with threads_for(WORTH_THREADS):
        large = counts()
    return before, small, large, counts()


def test_only_large_work_gets_the_users_threads(two_threads):
    assert small_and_large_work() == ({1}, {1}, {2}, {1})
    assert counts() == {2}


def test_fits_in_threads_leave_the_counts_and_the_right_to_set_them(two_threads):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: linmix.fit(FORMULA, SLEEP), range(12)))
        assert counts() == {2}
        assert counts_under_limit(1) == {1}
        linmix.fit(FORMULA, SLEEP)
        assert pool.submit(counts_under_limit, 1).result() == {1}


def test_the_first_call_to_start_may_end_first(two_threads):
    started, may_end = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(one_thread()(lambda: (started.set(), may_end.wait())))
        started.wait()
        one_thread()(lambda: (may_end.set(), first.result(), small_and_large_work()))()
        assert counts() == pool.submit(counts).result() == {2}


def test_a_limit_of_the_users_that_ends_during_a_fit_stays_ended(two_threads):
    started, may_end = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with BLAS.limit(limits=1):
            call = pool.submit(one_thread()(lambda: (started.set(), may_end.wait())))
            started.wait()
        may_end.set()
        call.result()
    assert counts() == {2}


def test_ctrl_c_at_any_call_leaves_the_counts(two_threads):
    """Python raises KeyboardInterrupt as a function starts or returns. Try each such place in turn."""
    for place in count():
        events, tracebacks = count(), []

        def interrupt(frame, event, _, place=place, events=events):
            ours = any(each.f_globals is vars(threads) for each in (frame, frame.f_back))
            releases_control = frame.f_code.co_name in ("__enter__", "__exit__") and "threadpoolctl" in str(frame)
            if event != "c_call" and ours and not releases_control and next(events) == place:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            small_and_large_work()
        except KeyboardInterrupt as error:
            tracebacks.append(error)  # as a notebook keeps it
        finally:
            sys.setprofile(None)
        assert counts() == {2}
        if not tracebacks:
            break
        tracebacks.clear()
        assert small_and_large_work() == ({1}, {1}, {2}, {1})
    assert place > 30
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(counts_under_limit, 1).result() == {1}


@pytest.mark.parametrize("show", [None, True])
def test_there_need_be_no_standard_streams(monkeypatch, show):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", None)
    monkeypatch.setattr(sys, "stdout", None)
    assert len(linmix.fit(FORMULA, SLEEP, progress=show).bootstrap(3, seed=1, progress=show).params) == 3
