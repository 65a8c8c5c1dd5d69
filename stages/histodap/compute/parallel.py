"""The one parallel map: local threads by default, a Dask cluster when given its address.

Threads suffice because the heavy work (OpenSlide, torch, BLAS, libsvm, Numba) releases the GIL,
and they share one copy of the features. Each task computes on a single core, which is what makes
results independent of the number of workers.
"""

import io
import os
import pickle
import sys
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from threadpoolctl import threadpool_limits

from histodap.compute.progress import progress
from histodap.errors import HistodapError

WORKERS_VARIABLE = "HISTODAP_WORKERS"
SCHEDULER_VARIABLE = "HISTODAP_SCHEDULER"
_chosen_workers: ContextVar[int | None] = ContextVar("workers", default=None)
_sharers: set[object] = set()
shared_folder: ContextVar[Path | None] = ContextVar("shared_folder", default=None)
"""A folder that a cluster's workers see. Large arrays are mapped from there, and not sent."""
_MAPPED_BYTES = 100_000


@contextmanager
def using_workers(count: int | None) -> Iterator[None]:
    token = _chosen_workers.set(count)
    try:
        yield
    finally:
        _chosen_workers.reset(token)


def worker_count() -> int:
    from joblib import cpu_count  # unlike os.cpu_count, it respects a container's limits

    chosen = _chosen_workers.get()
    text = str(os.environ.get(WORKERS_VARIABLE) or cpu_count() if chosen is None else chosen)
    if not text.isdecimal() or int(text) < 1:
        raise HistodapError(f"workers ({WORKERS_VARIABLE}) must be 1 or more, not {text!r}")
    return int(text)


def parallel_map[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], description: str
) -> list[Outcome]:
    """`function` of each item, in order. Bind large shared data into `function`, not the items."""
    if not items:
        return []
    address = os.environ.get(SCHEDULER_VARIABLE)
    finished = _on_cluster(function, items, address) if address else _locally(function, items)
    outcomes = {}
    with progress(description, len(items)) as advance, closing(finished):
        for position, outcome in finished:
            outcomes[position] = outcome
            advance(1)
    return [outcomes[position] for position in range(len(items))]


def shared_map[Item, Outcome](
    function: Callable[[Item], Outcome], items: Iterable[Item]
) -> Iterator[Outcome]:
    """For the steps of a task of `parallel_map`, so that one long task still uses every core.

    All tasks share one pool, and between them keep about two steps a worker in hand.
    """
    count, pending, token = worker_count(), deque[Future[Outcome]](), object()
    _sharers.add(token)
    try:
        for item in items:
            pending.append(_shared_pool(count).submit(on_one_core, function, item))
            while len(pending) > max(1, 2 * count // len(_sharers)):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        _sharers.remove(token)
        wait([own for own in pending if not own.cancel()])


@cache
def _shared_pool(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def on_one_core[Item, Outcome](function: Callable[[Item], Outcome], item: Item) -> Outcome:
    if "torch" in sys.modules:
        import torch  # waits, should another thread be importing it

        torch.set_num_threads(1)  # OpenMP keeps this setting per thread
    return function(item)


def _locally[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item]
) -> Generator[tuple[int, Outcome], None, None]:
    torch = sys.modules.get("torch")
    callers_threads = torch and torch.get_num_threads()
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(worker_count()) as pool:
        futures = {pool.submit(on_one_core, function, item): at for at, item in enumerate(items)}
        try:
            for future in as_completed(futures):
                yield futures[future], future.result()
        finally:
            pool.shutdown(cancel_futures=True)
            if torch:
                torch.set_num_threads(callers_threads)


def _on_worker[Item, Outcome](function: Callable[[Item], Outcome], item: Item) -> Outcome:
    threadpool_limits(1, "blas")
    return on_one_core(function, item)


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, folder: Path | None) -> None:
        super().__init__(file)
        self._folder = folder

    def reducer_override(self, value: Any) -> Any:
        import numpy as np

        is_large = isinstance(value, np.ndarray) and value.nbytes > _MAPPED_BYTES
        if not (self._folder and is_large) or value.dtype.hasobject:
            return NotImplemented
        np.save(path := self._folder / f"{uuid.uuid4().hex}.npy", value, allow_pickle=False)
        return _mapped, (path,)


def _mapped(path: Path) -> Any:
    import numpy as np

    return np.asarray(np.load(path, mmap_mode="c"))


def _on_cluster[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], address: str
) -> Generator[tuple[int, Outcome], None, None]:
    try:
        import distributed

        client = distributed.Client(address, set_as_default=False)
    except ImportError:
        raise HistodapError("a scheduler needs Dask: install histodap's `cluster` extra") from None
    except (OSError, ValueError) as error:
        raise HistodapError(f"no Dask scheduler answers at {address}: {error}") from error
    with client, TemporaryDirectory(prefix="mapped-", dir=shared_folder.get()) as folder:
        content = io.BytesIO()
        _Pickler(content, Path(folder) if shared_folder.get() else None).dump(function)
        # As a task, not scattered data, so that the scheduler can resend it if a worker dies.
        shared = client.submit(pickle.loads, content.getvalue(), pure=False)
        futures = {
            client.submit(_on_worker, shared, item, pure=False): at for at, item in enumerate(items)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            yield futures[future], future.result()
