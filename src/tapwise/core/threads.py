"""Independent jobs on threads. Compiled loops release the interpreter lock, so they overlap."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")

# Starting threads costs about as much as this many multiply-adds.
_WORTH_THREADS = 2_000_000


def run_each(job: Callable[[int], Result], count: int, *, work: float) -> list[Result]:
    """Return ``[job(0), ..., job(count - 1)]``, using up to ``NUMBA_NUM_THREADS`` threads.

    `work` is a rough count of the multiply-adds in all the jobs together.
    """
    import numba  # slow to import, and not needed for `one_blas_thread`

    threads = min(count, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    if threads < 2 or work < _WORTH_THREADS:
        return [job(index) for index in range(count)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(job, range(count)))


def one_blas_thread() -> AbstractContextManager[Any]:
    """For small matrices, on which the thread pools of NumPy and SciPy only wait for each other."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache  # finding them takes milliseconds
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (its pool must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
