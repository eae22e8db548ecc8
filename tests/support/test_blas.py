import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from heldout.support.blas import limited_to
from heldout.support.running import Running


def blas_threads():
    return {one["num_threads"] for one in threadpool_info() if one["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def two_threads(monkeypatch):
    monkeypatch.setattr("heldout.support.running._n_cores", lambda: 2)
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS has no threads to set")
        yield


def test_jobs_on_threads_share_the_cores_and_then_give_them_back():
    jobs = [blas_threads] * 3
    assert Running(threads=2).run(jobs, "", thread_safe=True) == [{1}] * 3
    assert Running(threads=2).run(jobs, "", thread_safe=False) == [{2}] * 3


def test_calls_that_overlap_on_two_threads_leave_the_users_setting():
    """The call that began first ends first."""
    entered, first_done = threading.Event(), threading.Event()

    def second_call():
        with limited_to(1):
            entered.set()
            first_done.wait(10)

    with ThreadPoolExecutor(1) as pool:
        with limited_to(1):
            pool.submit(second_call)
            entered.wait(10)
            assert blas_threads() == {1}
        first_done.set()
    assert blas_threads() == {2}


def test_an_unfinished_iterator_holds_no_limit():
    results = Running(threads=2).coming([blas_threads] * 3, ahead=1, thread_safe=True)
    next(results)
    assert blas_threads() == {2}
