"""The files that runs depend on: the user's modules that they import, and all else that they open."""

import ast
import os
import re
import stat
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import file_digest, sha256
from itertools import filterfalse
from typing import IO, Any, NamedTuple

from schuss.data.arrays import LARGE_FILE
from schuss.user_code.fingerprints import is_installed, library_folders

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib", "/usr/share/")
_COMPILERS = re.compile(r"\.(pyc|nbi|nbc|lock)$|torchinductor_|\.triton|_remote_module")
"""What they write comes and goes."""


class Stamp(NamedTuple):
    status: str
    """The size and the times. While they stay, the contents are not read again."""
    contents: str
    """Their digest; empty for a large file."""

    def matches(self, other: "Stamp | None") -> bool:
        return other is not None and (self.status == other.status or "" != self.contents == other.contents)


type Inputs = dict[str, Stamp]
"""By path, which is relative within the working directory."""

CHANGED = Stamp("changed during the study", "")


def source_digest(source: bytes) -> str:
    """Comments and layout have no part in it."""
    with suppress(SyntaxError, ValueError):
        source = ast.dump(ast.parse(source)).encode()
    return sha256(source).hexdigest()


def stamp_of(path: str, known: Stamp | None = None, before: float = float("inf")) -> Stamp | None:
    """None if there is no such file, or if it was not there like this `before` some time."""
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode) or found.st_ctime >= before:
            return None
        status = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
        if known and known.status == status:
            return known
        if found.st_size >= LARGE_FILE:
            return Stamp(status, "")
        with open(path, "rb") as file:
            is_source = path.endswith(".py")
            return Stamp(status, source_digest(file.read()) if is_source else file_digest(file, "sha256").hexdigest())
    except (OSError, ValueError):
        return None


def first_change(stored: Mapping[str, Stamp], read_now: Mapping[str, Stamp]) -> str | None:
    """A file that is not as it was. So is a module that is imported from a new place, as in a copy of the project."""
    changed = (path for path, old in stored.items() if not old.matches(read_now.get(path) or stamp_of(path, old)))
    moved = (path for path in read_now if path.endswith(".py") and path not in stored)
    return next(changed, None) or next(moved, None)


class Watcher:
    """Tells of each file once, and again if it changes. A file that a job writes is none of that job's inputs."""

    _log: IO[bytes] | None = None
    _logged: set[Any]
    _is_hooked = False

    def __init__(self, named: Iterable[str] = (), *ignored: str) -> None:
        """Python does not see what a library's compiled code opens, so the paths that the task holds count too."""
        self.named, self._home = list(named), os.path.join(os.getcwd(), "")
        self._told: Inputs = {}
        self._modules, self._sources = set[str](), set[str]()
        self._ignored = (*library_folders(), *_SYSTEM, *ignored)

    @contextmanager
    def job(self) -> Iterator[Inputs]:
        """The dictionary is filled when the block ends."""
        if not Watcher._is_hooked:
            Watcher._is_hooked = True
            sys.addaudithook(_hook)
        found, started = dict[str, Stamp](), time.time() - 0.01  # a file's times come from a coarser clock
        # A DataLoader's forked workers write to this file too.
        with tempfile.TemporaryFile("a+b", buffering=0) as log:
            Watcher._log, Watcher._logged = log, set()
            try:
                yield found
            finally:
                Watcher._log = None
            log.seek(0)
            opened = {os.fsdecode(path) for path in log.read().split(b"\0")}
        data = {os.path.join(self._home, path) for path in (*opened, *self.named)}
        data = {path for path in data if not path.startswith(self._ignored)}
        new, self._modules = sys.modules.keys() - self._modules, set(sys.modules)
        sources = self._sources = self._sources | _user_modules(new)
        for path in filterfalse(_COMPILERS.search, sources | {path for path in data if not path.endswith(".py")}):
            name = os.path.normpath(path).removeprefix(self._home)
            stamp = stamp_of(path, self._told.get(name), float("inf") if path in sources else started)
            if stamp and stamp != self._told.get(name):
                found[name] = self._told[name] = stamp
        self.named = []


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (log := Watcher._log):
        path, _, flags = arguments
        if not isinstance(path, int) and not flags & os.O_WRONLY and path not in Watcher._logged:
            Watcher._logged.add(path)
            with suppress(OSError, ValueError):
                log.write(os.fsencode(os.path.abspath(path)) + b"\0")


def _user_modules(names: Iterable[str]) -> set[str]:
    """Their files. A module without a spec was not imported: it is a script, and was sent with its values."""
    specs = {name: getattr(sys.modules.get(name), "__dict__", {}).get("__spec__") for name in names}
    return {spec.origin for name, spec in specs.items() if spec and spec.has_location and not is_installed(name)}
