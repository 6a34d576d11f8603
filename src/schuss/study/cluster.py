"""Carry out a study's jobs on a Dask cluster."""

import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any, cast

from schuss.errors import InputError, require
from schuss.kernels.blas import one_blas_thread
from schuss.study.budget import run_seconds
from schuss.study.executors import Executor, Machine, devices_for
from schuss.study.jobs import Done, Job
from schuss.study.workers import Unsendable
from schuss.tasks.protocol import Comparable, Device, Workload
from schuss.user_code.fingerprints import Fingerprint
from schuss.user_code.packing import Packed, pack

require("distributed", "--scheduler", "dask")

import distributed  # noqa: E402

_TASK_SECONDS = 1.0  # quick runs share a task, since each task costs Dask some milliseconds


@cache
def _version() -> str:
    sources = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return sha256(b"".join(sources).replace(b"\r", b"")).hexdigest()


class _Holder(distributed.WorkerPlugin):
    """Brings the task and its data to each worker once, also to those that join later."""

    def __init__(self, workload: Workload, device: str | None, name: str) -> None:
        self.packed, self.version, self.device, self.name = pack(workload, with_code=True), _version(), device, name
        self.paths = workload.fingerprint.paths if workload.fingerprint else set()

    def setup(self, worker: Any) -> None:
        self.closing, self.lock, self.threads = ExitStack(), threading.Lock(), worker.state.nthreads
        self.machine: Machine | None = None

    def ready(self) -> tuple[Machine, Device]:
        """The worker chooses among its own machine's devices."""
        with self.lock:
            if self.version != _version():
                address = distributed.get_worker().address
                raise InputError(f"the worker {address} has another version of Schuss; install the same one everywhere")
            if self.machine is None:
                workload = self.packed.unpack()
                workload.fingerprint = Fingerprint()
                workload.fingerprint.paths = self.paths
                devices, self.kind = devices_for(workload, self.device)
                own = [devices[self._turn() % len(devices)] for _ in range(self.threads)]
                self.machine = Machine(workload, own, self.closing)
                self.closing.callback(workload.cancel)
            return self.machine, self.kind

    def _turn(self) -> int:
        """The workers of one machine take its GPUs in turn. Only one of them can make a folder."""
        for turn in count():
            with suppress(FileExistsError):
                (folder := Path(tempfile.gettempdir(), f"{self.name}-{turn}")).mkdir()
                self.closing.callback(shutil.rmtree, folder, ignore_errors=True)
                break
        return turn

    def teardown(self, worker: Any) -> None:
        self.closing.close()


def _ready(holder: str) -> tuple[Machine, Device]:
    return cast(_Holder, distributed.get_worker().plugins[holder]).ready()


def _device_of(holder: str) -> Device:
    return _ready(holder)[1]


def _work_on(holder: str, jobs: list[Any]) -> list[Any]:
    machine = _ready(holder)[0]
    try:
        with one_blas_thread:
            return [machine.carry_out(job)[1:] for job in Packed(*jobs).unpack()]
    except Unsendable as error:
        raise InputError(f"the task cannot be rebuilt on a worker ({error})") from None


class Cluster:
    obstacle = ""

    def __init__(self, workload: Comparable, client: distributed.Client, holder: str) -> None:
        self.workload, self.client, self.holder = workload, client, holder

    @property
    def workers(self) -> int:
        return max(1, sum(self.client.nthreads().values()))

    @cached_property
    def device(self) -> Device:
        return self.client.submit(_device_of, self.holder).result() if self.workload.uses_pytorch else Device()

    def fit(self, run_bytes: int) -> None:
        """Whoever started the workers has given them their memory."""

    def finish(self, jobs: Sequence[Job]) -> Iterator[Done]:
        tasks = {}
        for order, batch in enumerate(self._batches(jobs)):
            payload, arrays = pack(batch, with_code=True)
            tasks[
                self.client.submit(_work_on, self.holder, _Opaque([payload, arrays]), pure=False, priority=-order)
            ] = batch
        for future in distributed.as_completed(list(tasks), loop=self.client.loop):
            yield from (Done(job, *found) for job, found in zip(tasks.pop(future), future.result(), strict=True))
            future.release()

    def _batches(self, jobs: Sequence[Job]) -> Iterator[list[Job]]:
        """Batches get smaller towards the end, so that the workers finish together."""
        cost, workers, batch = self.workload.cost, self.workers, []
        seconds = [
            len(job.runs) * run_seconds(job.runs[0].training, cost) if job.runs and cost.compiled else _TASK_SECONDS
            for job in jobs
        ]
        left, filled = sum(seconds), 0.0
        for job, its in zip(jobs, seconds, strict=True):
            batch.append(job)
            left, filled = left - its, filled + its
            if filled >= min(_TASK_SECONDS, left / (4 * workers)):
                yield batch
                batch, filled = [], 0.0
        if batch:
            yield batch


class _Opaque(list):
    """Dask searches a plain list for tasks, element by element."""


@contextmanager
def cluster_executor(workload: Comparable, scheduler: Any, device: str | None) -> Iterator[Executor]:
    """`scheduler` is an address or a `Client`, which stays open."""
    with ExitStack() as stack:
        if isinstance(scheduler, str):
            try:
                scheduler = stack.enter_context(distributed.Client(scheduler, set_as_default=False, timeout=10))
            except (OSError, ValueError) as error:
                raise InputError(f"cannot reach a Dask scheduler at {scheduler} ({error}); is it running?") from None
        if not isinstance(scheduler, distributed.Client):
            raise InputError(f"the scheduler is an address or a dask.distributed.Client, not {scheduler!r:.60}")
        name = f"schuss-{uuid.uuid4().hex}"
        stack.callback(scheduler.unregister_worker_plugin, name)
        try:
            holder = _Holder(workload, device, name)
        except Exception as error:
            raise InputError(f"the task cannot be pickled, so it cannot be sent to a cluster ({error})") from None
        scheduler.register_plugin(holder, name)
        try:
            yield Cluster(workload, scheduler, name)
        except distributed.KilledWorker as error:
            raise InputError(
                f"one run ended {error.allowed_failures + 1} workers, perhaps for lack of memory; "
                "give them more, and run the same command again to resume"
            ) from None
