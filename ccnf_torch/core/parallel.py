"""Thread pools and torch's thread count."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice

import torch

#: More threads would not be faster, because of the GIL.
MAX_WORKERS = 8
#: The number of items per worker that `map_parallel` submits ahead of the awaited result.
PREFETCH_PER_WORKER = 2


@contextmanager
def set_torch_threads(count: int) -> Iterator[None]:
    """Set torch's number of threads for the duration of a block."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def batch_by_bytes[T](
    items: Iterable[T], max_items: int, max_bytes: int, get_bytes: Callable[[T], int]
) -> Iterator[list[T]]:
    """Yield lists of items, each ending with the item that reaches `max_items` or `max_bytes`."""
    batch = []
    batch_bytes = 0
    for item in items:
        batch.append(item)
        batch_bytes += get_bytes(item)
        if len(batch) == max_items or batch_bytes >= max_bytes:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch


def map_parallel[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Apply `function` to `items` on several threads, and yield the results in order.

    It uses `torch.get_num_threads()` threads, up to `MAX_WORKERS`, and reads only a few items
    ahead. The package's networks are too small to parallelise well, so each worker runs torch on a
    single thread.

    Examples:
        >>> list(map_parallel(abs, [-1, 2, -3]))
        [1, 2, 3]
    """
    source = iter(items)
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, MAX_WORKERS)
    first_items = list(islice(source, 2))
    all_items = chain(first_items, source)
    if len(first_items) < 2 or worker_count < 2:
        yield from map(function, all_items)
        return

    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(worker_count, initializer=_use_one_torch_thread)
    try:
        for item in all_items:
            pending.append(pool.submit(function, item))
            if len(pending) > PREFETCH_PER_WORKER * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # the workers also changed the default for new threads


def _use_one_torch_thread() -> None:
    # torch resets a new thread's count at its first use there. Reading the count makes that happen
    # now, so that it cannot undo the next line.
    torch.get_num_threads()
    torch.set_num_threads(1)
