"""Independent jobs on threads. Compiled loops release the interpreter lock, so they overlap."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba

Result = TypeVar("Result")

# Starting threads costs about as much as this many multiply-adds.
_WORTH_THREADS = 2_000_000


def run_each(job: Callable[[int], Result], count: int, *, work: float) -> list[Result]:
    """Return ``[job(0), ..., job(count - 1)]``, using up to ``NUMBA_NUM_THREADS`` threads.

    `work` is a rough count of the multiply-adds in all the jobs together.
    """
    threads = min(count, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    if threads < 2 or work < _WORTH_THREADS:
        return [job(index) for index in range(count)]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(job, range(count)))
