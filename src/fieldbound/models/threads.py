"""A pool of as many threads as torch uses, for compiled kernels that release the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


@cache
def _get_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Return a pool that outlives a call. A forked child lacks the threads of its parent's."""
    return ThreadPoolExecutor(thread_count)


def map_in_threads(function: Callable[..., Result], *arguments: Iterable[Any]) -> list[Result]:
    """Return `list(map(function, *arguments))`. `function` must not itself call this.

    No call is still running when this returns or raises an exception.
    """
    calls, thread_count = list(zip(*arguments, strict=True)), torch.get_num_threads()
    if min(thread_count, len(calls)) <= 1:
        return [function(*call) for call in calls]
    futures = [_get_pool(os.getpid(), thread_count).submit(function, *call) for call in calls]
    try:
        return [future.result() for future in futures]
    finally:
        wait([future for future in futures if not future.cancel()])
