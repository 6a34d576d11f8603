"""Worker processes, in which all of PyTorch's runs and the user's code are carried out.

PyTorch's global generators rule out threads. A process also keeps a crash, an exit or a hang from ending the study.
"""

import faulthandler
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np

from schuss.errors import InputError
from schuss.kernels.blas import limit_blas
from schuss.study.jobs import Done, Job
from schuss.tasks.protocol import Workload
from schuss.user_code.inputs import Watcher
from schuss.user_code.packing import Packed, assign, pack, portable
from schuss.user_code.tracebacks import FAILURES

# glibc would give a step's large tensors back to the system, and fault every page in again at the next step.
_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30), "OMP_NUM_THREADS": "1"}
_COMMAND = "from schuss.study.workers import serve; serve()"

type Process = "subprocess.Popen[bytes]"
_spares: list[Process] = []


class Unsendable(Exception):
    """A task or a job cannot be pickled here, or not be rebuilt there."""


class Crash(Exception):
    """The process ended during a job."""


def write_workload(workload: Workload, folder: Path) -> None:
    """All workers map the same files, so the data is in memory once for all of them."""
    known = workload.fingerprint
    context = (portable(known.attributes), known.paths) if known else ([], ())
    try:
        for name, value in (("workload", workload), ("context", context)):
            payload, arrays = pack(value)
            for at, array in enumerate(arrays):
                np.save(folder / f"{name}-{at:06}.npy", array)
            (folder / name).write_bytes(payload)
    except Exception as error:  # the task holds an open file, say, or the disk is full
        raise Unsendable(f"{type(error).__name__}: {error}") from None


def _read(folder: Path, name: str) -> Any:
    arrays = [np.load(path, mmap_mode="c") for path in sorted(folder.glob(f"{name}-*.npy"))]
    return Packed((folder / name).read_bytes(), arrays).unpack(as_modules=True)


class Worker:
    """A process with one device. It starts at its first job, and again after a crash."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._process: Process | None = None
        self._lock, self._is_stopped = threading.Lock(), False

    def start(self) -> Process:
        with self._lock:
            if self._is_stopped:
                raise Crash("the study has ended")
            with suppress(IndexError):
                self._process = self._process or (_spares.pop() if self.device == "cpu" else None)
            self._process = self._process or _new_process(self.device)
            return self._process

    def carry_out(self, job: Job, folder: Path) -> Done:
        """`write_workload` has filled the folder."""
        try:
            payload, arrays = pack(job)
        except Exception as error:
            raise Unsendable(f"{type(error).__name__}: {error}") from None
        process = self.start()
        assert process.stdin
        assert process.stdout
        try:
            _send((folder, _caller(self.device), self.device.partition(":")[0], Packed(payload, arrays)), process.stdin)
            reply = pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            raise Crash(self._last_words(process, folder)) from None
        if isinstance(reply, Exception):
            raise reply
        if self.device != "cpu" and job.kind == "train" and any(outcome.error for outcome in reply[0]):
            self._end()  # after a failed assertion on a GPU, nothing more works in that process
        return Done(job, *reply)

    def stop(self) -> None:
        with self._lock:
            self._is_stopped = True
        self._end()

    def _end(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process:
            _kill(process)

    def _last_words(self, process: Process, folder: Path) -> str:
        with suppress(subprocess.TimeoutExpired):
            process.wait(5)
        self._end()
        status, frames = process.returncode, ""
        with suppress(OSError):
            frames = (folder / f"crash-{process.pid}").read_text(errors="replace").split("\nExtension")[0]
        how = f"by the signal {signal.Signals(-status).name}" if status < 0 else f"with status {status}"
        advice = ", perhaps for lack of memory; try a lower --jobs" if status == -9 else ""
        return f"{frames.strip()}\nThe run's process ended {how}{advice}".lstrip()


@contextmanager
def spare_processes(count: int) -> Iterator[None]:
    """Let some workers for the CPU import PyTorch, which takes seconds, while the task is being read."""
    own = [_new_process("cpu") for _ in range(count)]
    _spares.extend(own)
    try:
        yield
    finally:
        for process in own:
            with suppress(ValueError):
                _spares.remove(process)
                _kill(process)


def _new_process(device: str) -> Process:
    return subprocess.Popen(
        [sys.executable, "-P", *["-B"] * sys.dont_write_bytecode, "-c", _COMMAND],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=_environment(device) | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        start_new_session=True,  # Ctrl-C is for the study, which then stops its workers
    )


def _kill(process: Process) -> None:
    with suppress(OSError), process:
        process.kill()


def _environment(device: str) -> dict[str, str]:
    """A worker sees one GPU or none, so code that asks for "cuda" gets that one."""
    (kind, _, index), visible = device.partition(":"), os.environ.get("CUDA_VISIBLE_DEVICES")
    own = "" if kind != "cuda" else visible.split(",")[int(index)].strip() if visible else index
    return os.environ | _ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": own}


def _caller(device: str) -> tuple[Any, ...]:
    directory = ""
    with suppress(OSError):  # it may have been deleted
        directory = os.getcwd()
    return sys.argv, sys.path, _environment(device), directory


def _become(arguments: list[str], path: list[str], environment: dict[str, str], directory: str) -> None:
    """Take over what the task's file may have set since this process began."""
    sys.argv, sys.path[:] = arguments, path
    os.environ.update(environment.items() - os.environ.items())
    with suppress(OSError):
        os.chdir(directory)


def _send(value: Any, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(value))
    pipe.flush()


def serve() -> None:
    """A worker's main function. What the user's code prints goes to standard error."""
    requests, replies = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    waiting = queue.SimpleQueue[Any]()
    threading.Thread(target=_listen, args=(requests, waiting), daemon=True).start()
    import_module("schuss.tasks.modules")
    limit_blas()
    workload, watcher = None, None
    while True:
        folder, caller, device, packed = waiting.get()
        _become(*caller)
        try:
            if watcher is None:
                faulthandler.enable((folder / f"crash-{os.getpid()}").open("w"), all_threads=False)
            watcher = watcher or Watcher((), str(folder))
            with watcher.job() as inputs:
                try:
                    if workload is None:
                        attributes, watcher.named = _read(folder, "context")
                        assign(attributes)
                    # What the user's code changes in one job must not reach the next.
                    workload = _read(folder, "workload") if workload is None or workload.uses_pytorch else workload
                    job = packed.unpack()
                except FAILURES as error:
                    raise Unsendable(f"{type(error).__name__}: {error}") from None
                value = job.carry_out(workload, device)
            _send((value, inputs), replies)
        except (InputError, Unsendable) as error:
            _send(error, replies)


def _listen(requests: IO[bytes], waiting: "queue.SimpleQueue[Any]") -> None:
    """The pipe closes when the study's process ends, even if that is killed."""
    folder = None
    with suppress(EOFError, OSError):
        while True:
            waiting.put(request := pickle.load(requests))
            folder = request[0]
    if folder:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
