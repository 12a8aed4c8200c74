"""Work on files in threads: decoders and encoders release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")
THREADS = min(os.cpu_count() or 1, 8)


def in_threads(
    function: Callable[[A], B], items: Iterable[A], threads: int = THREADS
) -> Iterator[Future[B]]:
    """Each item's result, in order. Only a few are held at once, so memory stays flat."""
    pending: deque[Future[B]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft()
        yield from pending
