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


def test_overlapping_calls_leave_the_users_setting():
    first, second = limited_to(1), limited_to(1)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() == {1}
    second.__exit__(None, None, None)
    assert blas_threads() == {2}
