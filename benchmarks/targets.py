"""What the benchmarks share: timing, stored results, and a line for each target."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

# These hold old OpenBLAS builds to slower kernels on some machines. No peer should run under them.
for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(_name, None)

RESULTS = Path(__file__).resolve().parents[1] / "results"
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class Skipped(SystemExit):
    """Ends a part, or else the script, without a failure."""

    def __init__(self, reason):
        print(f"skipped: {reason}", flush=True)
        super().__init__(0)


def stored(file, work):
    """A result from `results`, or else made now. None if that is not allowed, or another process is at it."""
    path = RESULTS / file
    if not path.exists() and "--stored" not in sys.argv:
        path.parent.mkdir(parents=True, exist_ok=True)
        claim = path.with_suffix(".running")
        try:
            claim.touch(exist_ok=False)
        except FileExistsError:
            return None
        try:
            path.write_text(json.dumps(work()) + "\n")
        finally:
            claim.unlink()
    return json.loads(path.read_text()) if path.exists() else None


def compare(*arguments, **options):
    """Always from an empty folder."""
    import schuss

    with tempfile.TemporaryDirectory() as folder:
        return schuss.compare(*arguments, out=folder, progress=False, **options)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def fastest(candidates, rounds=5):
    """The shortest time of each function. They take turns, so that a busy spell hits all alike."""
    for work in candidates.values():
        work()
    times = [{name: seconds(work) for name, work in candidates.items()} for _ in range(rounds)]
    return {name: min(each[name] for each in times) for name in candidates}


def command(*arguments, folder=None, **environment):
    """Run `schuss compare` in a new process, and by default in a new folder.

    Returns the seconds, the peak memory in MB and the result. A child's peak counts its parent's, so call this before
    the parent grows.
    """
    with tempfile.TemporaryDirectory() as new:
        line = [sys.executable, "-m", "schuss", "compare", *map(str, arguments), "--json", "--out", folder or new]
        started = time.perf_counter()
        process = subprocess.Popen(
            line, env=os.environ | environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        found = json.load(process.stdout)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return time.perf_counter() - started, peak / 1e6, found


class Targets:
    """Prints each result beside its target, and exits with status 1 if one is missed."""

    def __init__(self):
        self.missed = 0
        print(f"{CORES} cores, {platform.machine()}, Python {platform.python_version()}")

    def at_least(self, what, value, target, unit="x"):
        self._report(what, value, value >= target, f"at least {target:g}", unit)

    def at_most(self, what, value, target, unit="x"):
        self._report(what, value, value <= target, f"at most {target:g}", unit)

    def _report(self, what, value, met, target, unit):
        self.missed += not met
        print(f"{'met   ' if met else 'MISSED'} {what}: {value:.4g}{unit} ({target}{unit})", flush=True)

    def finish(self):
        raise SystemExit(1 if self.missed else 0)


def run_parts(*parts):
    """Call those functions that the command line names, or all, with one `Targets`, and exit."""
    named, targets = {part.__name__: part for part in parts}, Targets()
    for name in [word for word in sys.argv[1:] if word != "--stored"] or named:
        if name not in named:
            raise SystemExit(f'no part "{name}"; choose from {", ".join(named)}')
        with suppress(Skipped):
            named[name](targets)
    targets.finish()
