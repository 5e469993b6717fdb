"""The task executor, and the local thread or process pool that it submits to."""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import psutil
from threadpoolctl import threadpool_limits
lazy from joblib.externals.loky import ProcessPoolExecutor

from qqcover.errors import RESUME_MESSAGE, RunError
from qqcover.study.config.plan import Plan
from qqcover.study.execute.tasks import Job, Task, TaskResult, run_task

QUEUED_TASKS_PER_WORKER = 3
# A run shorter than this starts no process, since each takes over a second to import the libraries.
PROCESS_START_DELAY_SECONDS = 0.5
# Threads contend for the GIL between kernels, so processes are faster above this many values.
MAX_THREADED_VALUE_COUNT = 5e9


@dataclass
class TaskExecutor:
    """Run tasks on one pool of workers. Without a pool, they run in the calling thread."""

    submit: Callable[..., Any] | None = None  # as in concurrent.futures.Executor
    get_worker_count: Callable[[], int] = lambda: 1
    get_result: Callable[[Any], TaskResult] = lambda future: future.result()
    is_ready: Callable[[], bool] = lambda: True  # whether the workers have started
    min_task_seconds: float = 0.06  # long enough to amortize the cost of submitting a task
    shares_memory: bool = True  # whether the workers share one cache of simulated bands

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[tuple[Task, TaskResult]]:
        """Yield each of `tasks` with its result, in order, consuming `tasks` lazily."""
        remaining = iter(tasks)
        for task in remaining:
            if self.submit and self.is_ready():
                yield from self._run_on_pool(self.submit, chain([task], remaining))
            else:
                yield task, run_task(task)

    def _run_on_pool(
        self, submit: Callable[..., Any], tasks: Iterator[Task]
    ) -> Iterator[tuple[Task, TaskResult]]:
        """Keep every worker's queue full. Unlike `Executor.map`, this follows a pool's size."""
        pending = deque[tuple[Task, Any]]()
        while True:
            capacity = max(QUEUED_TASKS_PER_WORKER * self.get_worker_count() - len(pending), 0)
            pending.extend((task, submit(run_task, task)) for task in islice(tasks, capacity))
            if not pending:
                return
            task, future = pending.popleft()
            yield task, self.get_result(future)


def requires_processes(plan: Plan) -> bool:
    """Return whether `plan` runs Python code, which holds the GIL, or is very large."""
    value_count = plan.replicates * sum(cell.n for cell in plan.cells)
    has_user_code = any(Job(cell, cell.measures).functions for cell in plan.cells)
    return has_user_code or plan.needs_processes or value_count > MAX_THREADED_VALUE_COUNT


@contextmanager
def open_local_executor(worker_count: int, use_processes: bool) -> Iterator[TaskExecutor]:
    """Yield an executor with `worker_count` threads, or processes if `use_processes`."""
    with limit_blas_threads(), ExitStack() as stack:
        if worker_count == 1:
            yield TaskExecutor()
        elif use_processes:
            yield stack.enter_context(_open_process_executor(worker_count))
        else:
            pool = ThreadPoolExecutor(worker_count)
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            yield TaskExecutor(pool.submit, lambda: worker_count)


@contextmanager
def _open_process_executor(worker_count: int) -> Iterator[TaskExecutor]:
    """Yield an executor on `worker_count` joblib processes, which start in the background."""
    pool: Any = None
    ping: Future[int] | None = None
    start_time: float | None = None

    def start_pool() -> None:
        nonlocal pool, ping
        arguments = os.getpid(), warnings.filters
        pool = ProcessPoolExecutor(worker_count, initializer=_init_worker, initargs=arguments)
        ping = pool.submit(os.getpid)  # the first submission spawns all the workers

    def is_ready() -> bool:
        nonlocal start_time
        start_time = start_time or time.monotonic() + PROCESS_START_DELAY_SECONDS
        if pool is None and time.monotonic() >= start_time:
            _call_uninterrupted(start_pool)
        return ping is not None and ping.done()

    try:
        yield TaskExecutor(
            lambda function, task: pool.submit(function, task),
            lambda: worker_count,
            is_ready=is_ready,
            min_task_seconds=0.25,
            shares_memory=False,
        )
    except BrokenExecutor:
        raise RunError(f"a worker process died. {RESUME_MESSAGE}") from None
    finally:
        if pool is not None:
            _call_uninterrupted(partial(pool.shutdown, kill_workers=True))


def _call_uninterrupted(function: Callable[[], None]) -> None:
    """Call `function` on a thread that blocks SIGINT.

    Python raises KeyboardInterrupt only in the main thread, so Ctrl-C cannot leave a worker half
    spawned. Workers inherit the signal mask, so it cannot interrupt their imports either.
    """
    with ThreadPoolExecutor(1) as thread:
        if hasattr(signal, "pthread_sigmask"):
            thread.submit(signal.pthread_sigmask, signal.SIG_BLOCK, {signal.SIGINT})
        thread.submit(function).result()


def _init_worker(parent_pid: int, warning_filters: list[Any]) -> None:
    """Make this worker ignore SIGINT, use `warning_filters`, and exit when `parent_pid` does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()
    warnings.resetwarnings()
    warnings.filters.extend(warning_filters)  # type: ignore[attr-defined]
    threadpool_limits(1)


def _exit_with_parent(parent_pid: int) -> None:
    try:
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    finally:
        os._exit(1)


class _BlasThreadLimit:
    """A reference-counted limit of one BLAS thread. The last run to exit restores the setting."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run_count = 0
        self._exit_stack = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._run_count:
                self._exit_stack.enter_context(threadpool_limits(1))
            self._run_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._run_count -= 1
                if not self._run_count:
                    self._exit_stack.close()


limit_blas_threads = _BlasThreadLimit()
