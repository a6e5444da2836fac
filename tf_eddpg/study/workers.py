"""Worker pools for trials: local processes or a Dask cluster, behind one `Submit` function."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any

from threadpoolctl import threadpool_limits

from serving.common.errors import UserError, wrap_errors
from tf_eddpg.config import Config

CONNECT_TIMEOUT_SECONDS = 10

type Submit = Callable[[Callable[[Config], Any], Config], Future[Any]]


def _run_single_threaded[T](function: Callable[[Config], T], config: Config) -> T:
    with threadpool_limits(1):
        return function(config)


def _initialize_worker(parent_pipe: Connection) -> None:
    """Makes this process exit when its parent closes the other end of `parent_pipe`, or exits."""

    def exit_with_parent() -> None:
        wait([parent_pipe])
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


@contextmanager
def open_local_workers(worker_count: int) -> Iterator[Submit]:
    """Starts worker processes on demand, and stops them when the context exits.

    Each process has its own executor, so that a crash fails one task instead of the whole pool.

    Args:
        worker_count: The maximum number of processes; 0 is one per CPU core.

    Yields:
        The function that submits a task.
    """
    context = multiprocessing.get_context("spawn")
    parent_pipe, write_end = context.Pipe(duplex=False)
    thread_state = threading.local()

    def run_in_process(function: Callable[[Config], Any], config: Config) -> Any:
        if not getattr(thread_state, "executor", None):
            thread_state.executor = ProcessPoolExecutor(
                1, context, _initialize_worker, (parent_pipe,)
            )
        try:
            return thread_state.executor.submit(_run_single_threaded, function, config).result()
        except BrokenProcessPool:
            thread_state.executor = None
            raise UserError("the worker process crashed") from None

    threads = ThreadPoolExecutor(worker_count or os.process_cpu_count())
    try:
        yield lambda function, config: threads.submit(run_in_process, function, config)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        write_end.close()


@contextmanager
def open_cluster_workers(address: str) -> Iterator[Submit]:
    """Connects to a Dask cluster, which reschedules the tasks of a worker that crashes.

    Args:
        address: The scheduler's address.

    Yields:
        The function that submits a task.

    Raises:
        UserError: Dask is not installed, or the scheduler is unreachable.
    """
    try:
        from distributed import Client
    except ImportError:
        raise UserError('--scheduler needs the cluster extra: pip install ".[cluster]"') from None
    with wrap_errors(f"cannot reach a Dask scheduler at {address}"):
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    with client:
        executor = client.get_executor(pure=False)
        yield lambda function, config: executor.submit(_run_single_threaded, function, config)
