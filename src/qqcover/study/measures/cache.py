"""A cache whose values are computed once, however many threads request them."""

from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from threading import local
from time import perf_counter
from typing import Any

type FutureCache = dict[Hashable, Future[Any]]


class BuildTimer(local):
    """The time that the current thread has spent computing cached values."""

    seconds = 0.0


build_timer = BuildTimer()


def get_or_build(cache: FutureCache, builders: Mapping[Any, Callable[[], Any]]) -> list[Any]:
    """Return the value in `cache` for each key of `builders`.

    This thread first builds every value that no other thread has claimed, then waits for the rest.
    """
    for key, build in builders.items():
        if key in cache:
            continue
        future: Future[Any] = Future()
        if cache.setdefault(key, future) is not future:
            continue
        # Subtracting the total so far avoids counting a nested build twice.
        start_time = perf_counter() - build_timer.seconds
        try:
            future.set_result(build())
        except Exception as error:
            future.set_exception(error)
            raise
        except BaseException:  # After an interrupt, a notebook may run the study again.
            future.cancel()
            del cache[key]
            raise
        build_timer.seconds = perf_counter() - start_time
    return [cache[key].result() for key in builders]
