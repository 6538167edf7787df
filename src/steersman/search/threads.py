"""Keeping the search's and the guard's linear algebra on one thread."""

import contextlib
import functools
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)  # made on first use, once SciPy has loaded its BLAS


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """NumPy and SciPy each have a pool. On small matrices the two wait for each other, up to 70 times as long."""
    with _controller().limit(limits=1, user_api="blas"):
        yield
