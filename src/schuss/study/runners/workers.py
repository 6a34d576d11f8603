"""Worker processes for PyTorch, whose global random state and interpreter lock rule out threads."""

import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from joblib.externals.loky import ProcessPoolExecutor, process_executor
from joblib.externals.loky.backend import resource_tracker

from schuss.errors import InputError
from schuss.kernels.blas import limit_blas
from schuss.study.runs import Outcome, Run

Work = Callable[[Sequence[Run]], list[Outcome]]

# glibc would give a step's large tensors back to the system, and fault every page in again at the next step.
_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
_LARGE = 2**20  # bytes
_PACKING = threading.RLock()
_work: Work


def pack(value: Any, modules: Collection[str] = ()) -> tuple[bytes, list[np.ndarray]]:
    """Pickle a value with the code that it uses from `modules`. Large arrays stay outside, and are not copied."""
    arrays: list[np.ndarray] = []

    def inline(buffer: pickle.PickleBuffer) -> bool:
        if small := buffer.raw().nbytes < _LARGE:
            return small
        arrays.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    with _PACKING, ExitStack() as stack:
        for name in (set(modules) & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        return cloudpickle.dumps(value, protocol=5, buffer_callback=inline), arrays


def unpack(payload: bytes, arrays: Sequence[np.ndarray]) -> Any:
    return pickle.loads(payload, buffers=arrays)


class Workers:
    """Does `work` in this process for one caller at a time. While open, further callers get a process each."""

    def __init__(self, work: Work) -> None:
        self._work, self._here, self._lock = work, threading.Lock(), threading.Lock()
        self._closing: ExitStack | None = None
        self._folder: Path | None = None
        self._idle: list[Any] = []
        self._started: list[Any] = []

    @contextmanager
    def open(self) -> Iterator[None]:
        with ExitStack() as self._closing:
            try:
                yield
            finally:
                self.stop()

    def stop(self) -> None:
        with self._lock:
            started, self._started, self._idle, self._closing, self._folder = self._started, [], [], None, None
        for executor in started:
            executor.shutdown(kill_workers=True)

    def run(self, group: Sequence[Run]) -> list[Outcome]:
        if not self._here.acquire(blocking=False):
            if (outcomes := self._run_elsewhere(group)) is not None:
                return outcomes
            self._here.acquire()
        try:
            return self._work(group)
        finally:
            self._here.release()

    def _run_elsewhere(self, group: Sequence[Run]) -> list[Outcome] | None:
        """Return None if the work cannot be sent, or the workers have been stopped."""
        try:
            runs, executor = cloudpickle.dumps(list(group)), self._executor()
        except (pickle.PicklingError, TypeError, RuntimeError, OSError):
            self._closing = None  # the task holds an open file, say, or the disk is full
            return None
        try:
            outcomes = executor and executor.submit(_run, self._folder, runs).result()
        except (BrokenExecutor, RuntimeError) as error:
            if executor not in self._started:
                return None
            if isinstance(error, BrokenExecutor):
                raise InputError("a worker process died, perhaps for lack of memory; try a lower --jobs") from error
            raise
        if outcomes is None:
            self._closing = None
        else:
            self._idle.append(executor)
        return outcomes

    def _executor(self) -> Any:
        with self._lock:
            if self._closing is None:
                return None
            if self._idle:
                return self._idle.pop()
            self._folder = self._folder or self._write(self._closing)
            self._started.append(ProcessPoolExecutor(1, initializer=_start, initargs=(os.getpid(),), env=_ENVIRONMENT))
            return self._started[-1]

    def _write(self, closing: ExitStack) -> Path:
        """All workers map the same files, so the data is in memory once for all of them."""
        payload, arrays = pack(self._work)
        name = closing.enter_context(tempfile.TemporaryDirectory(prefix="schuss-", ignore_cleanup_errors=True))
        resource_tracker.register(name, "folder")  # removes it even if this process is killed
        closing.callback(resource_tracker.unregister, name, "folder")
        for at, array in enumerate(arrays):
            np.save(Path(name, f"{at:06}.npy"), array)
        Path(name, "work").write_bytes(payload)
        return Path(name)


def _start(parent: int) -> None:
    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize  # a worker that grows holds a large model, and has no leak
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    limit_blas()
    if os.name == "posix":
        threading.Thread(target=end_with_parent, daemon=True).start()


def _run(folder: Path, runs: bytes) -> list[Outcome] | None:
    global _work
    try:
        if "_work" not in globals():
            arrays = [np.load(path, mmap_mode="c") for path in sorted(folder.glob("*.npy"))]
            _work = unpack((folder / "work").read_bytes(), arrays)
        group = pickle.loads(runs)
    except Exception:  # whatever the user's classes raise when they are rebuilt
        return None
    return _work(group)
