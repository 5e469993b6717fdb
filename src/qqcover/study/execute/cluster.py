"""A task executor on a Dask cluster. Tasks are self-contained, so no file system is shared."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import lru_cache, partial
from time import monotonic
from typing import Any

lazy import distributed

from qqcover.errors import RESUME_MESSAGE, InputError, RunError
from qqcover.study.execute.executor import TaskExecutor, limit_blas_threads
from qqcover.study.execute.tasks import Task, TaskResult, compute_source_hash

CONNECT_TIMEOUT_SECONDS = 10
FIRST_WORKER_TIMEOUT_SECONDS = 3600  # workers may wait in a batch system's queue
NO_WORKERS_TIMEOUT_SECONDS = 20
WORKER_COUNT_TTL_SECONDS = 5


@contextmanager
def open_cluster_executor(address: str) -> Iterator[TaskExecutor]:
    """Yield an executor on the workers of the Dask scheduler at `address`."""
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except ImportError:
        raise InputError('a scheduler needs Dask: pip install ".[cluster]"') from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    @_translate_connection_errors(address)
    def submit(function: Callable[[Task], TaskResult], task: Task) -> Any:
        return client.submit(_run_on_worker, function, task, compute_source_hash(), pure=False)

    @lru_cache(1)
    @_translate_connection_errors(address)
    def count_threads(time_bucket: float) -> int:
        return max(sum(client.nthreads().values()), 1)

    with client:
        with _translate_connection_errors(address):
            if not client.nthreads():
                logging.getLogger("qqcover").warning("Waiting for a worker to join the cluster.")
            try:
                client.wait_for_workers(1, timeout=FIRST_WORKER_TIMEOUT_SECONDS)
            except TimeoutError:
                raise RunError("no worker joined the cluster within an hour.") from None
        yield TaskExecutor(
            submit,
            get_worker_count=lambda: count_threads(monotonic() // WORKER_COUNT_TTL_SECONDS),
            get_result=_translate_connection_errors(address)(partial(_wait_for_result, client)),
            min_task_seconds=0.5,
            shares_memory=False,
        )


@contextmanager
def _translate_connection_errors(address: str) -> Iterator[None]:
    """Raise RunError for any of the exceptions by which Dask reports the loss of `address`."""
    try:
        yield
    except Exception as error:
        is_closed = "is closed" in str(error) and not isinstance(error, InputError)
        connection_errors = CancelledError, OSError, distributed.client.ClosedClientError
        if is_closed or isinstance(error, connection_errors):
            raise RunError(f"the scheduler at {address} was lost. {RESUME_MESSAGE}") from None
        raise


def _wait_for_result(client: Any, future: Any) -> TaskResult:
    """Return the result of `future`, or raise RunError if `client` has no worker left to run it."""
    last_worker_time = monotonic()
    while monotonic() - last_worker_time <= NO_WORKERS_TIMEOUT_SECONDS:
        try:
            return future.result(timeout=2)
        except TimeoutError:
            if client.nthreads():
                last_worker_time = monotonic()
        except distributed.KilledWorker:
            raise RunError(f"a task killed each worker that tried it. {RESUME_MESSAGE}") from None
    raise RunError(f"all workers are gone; a task may have killed them. {RESUME_MESSAGE}")


def _run_on_worker(
    function: Callable[[Task], TaskResult], task: Task, expected_source_hash: str
) -> TaskResult:
    if compute_source_hash() != expected_source_hash:
        raise InputError(
            "a worker has other versions of qqcover, NumPy, SciPy, numba or statsmodels than this "
            "machine, so its results could differ. Install the same versions on both."
        )
    with limit_blas_threads():
        return function(task)
