"""Chunks of work, done here or by the user's executor."""

from __future__ import annotations

import operator
import pickle
from collections.abc import Callable, Sequence, Sized
from concurrent import futures
from functools import lru_cache, partial
from typing import Any, TypeVar

from linmix.exceptions import InputError
from linmix.progress import Progress

CLUSTER_ADVICE = "Pass the computed frame, and executor=client to fit on a cluster."
Chunk = TypeVar("Chunk", bound=Sized)
Result = TypeVar("Result")


def run(
    work: Callable[[Chunk], Result], chunks: Sequence[Chunk], executor: Any, progress: bool | None, title: str
) -> list[Result]:
    """Return work(chunk) for each chunk, in order. The length of a chunk is its number of fits."""
    task: Any = work
    if isinstance(executor, type) or not (executor is None or hasattr(executor, "submit")):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {executor!r}. "
            "For four processes, pass ProcessPoolExecutor(4)."
        )
    if hasattr(executor, "get_executor"):
        # `work` holds the design. As a task of its own it reaches each Dask worker once, and outlives a lost one.
        task, executor = executor.submit(partial, work, pure=False), executor.get_executor(pure=False)
    elif executor is not None and isinstance(executor, futures.ProcessPoolExecutor):
        task = partial(_call_pickled, _pickled(work))
    finished = []
    with Progress(progress, title, "fits", sum(map(len, chunks))) as tick:
        results = (map if executor is None else executor.map)(operator.call, [task] * len(chunks), chunks)
        for chunk, result in zip(chunks, results, strict=True):
            finished.append(result)
            tick(len(chunk))
    return finished


def _pickled(work: object) -> bytes:
    try:
        return pickle.dumps(work)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InputError(
            f"The work cannot be sent to other processes: {error}. Define the statistic, and any function that the "
            "formula calls, at the top level of a module."
        ) from error


# A process keeps its latest work, so that it computes what the pickle leaves out only once for all its chunks.
_unpickled = lru_cache(maxsize=1)(pickle.loads)


def _call_pickled(work: bytes, chunk: Sized) -> Any:
    return _unpickled(work)(chunk)
