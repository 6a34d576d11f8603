"""A study's folder. Every run is committed to SQLite as it ends; the values are MessagePack, never code."""

import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from schuss.engines.training import Curves
from schuss.errors import InputError
from schuss.study.records import Study
from schuss.study.runs import Outcome

FORMAT = 1
DATABASE, PAGE, RANKING = "study.sqlite", "report.html", "ranking.csv"
_APPLICATION = int.from_bytes(b"Schs")
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE runs (key BLOB PRIMARY KEY, outcome BLOB NOT NULL, curves BLOB);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def _packed(value: Any) -> bytes:
    return msgspec.msgpack.encode(value, enc_hook=_array_to_plain)


def _unpacked(data: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_array_from_plain)


def _array_to_plain(value: np.ndarray | np.generic) -> Any:
    return value.item() if isinstance(value, np.generic) else (value.shape, value.astype("<f8").tobytes())


def _array_from_plain(_: type, value: Any) -> np.ndarray:
    return np.frombuffer(value[1], "<f8").reshape(value[0])


class Store:
    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self._connection, self.folder = connection, folder.absolute()  # the working directory may change, or go
        self._file = (folder / DATABASE).stat()

    @property
    def is_gone(self) -> bool:
        """Whether the file has been deleted, moved or replaced since it was opened. SQLite goes on using it."""
        try:
            return not os.path.samestat(self._file, (self.folder / DATABASE).stat())
        except OSError:
            return True

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A log makes commits cheap. A finished folder has none, so it can be read where nothing can be written."""
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; BEGIN EXCLUSIVE; COMMIT"
        )
        yield
        if self.is_gone:  # a log of that name would now be another study's
            return
        with suppress(sqlite3.OperationalError):  # all is committed, and a folder with a log opens too
            self._connection.execute("PRAGMA journal_mode = DELETE")

    def fact(self, name: str, kind: Any) -> Any:
        row = self._connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row and _unpacked(row[0], kind)

    def save_fact(self, name: str, value: Any) -> None:
        with self._connection:
            self._connection.execute("REPLACE INTO facts VALUES (?, ?)", (name, _packed(value)))

    @property
    def paper(self) -> str | None:
        """The paper whose experiments the folder holds; None for a comparison."""
        return (self.fact("identity", dict[str, Any]) or {}).get("paper")

    def count(self) -> int:
        return self._connection.execute("SELECT count(*) FROM runs").fetchone()[0]

    def outcome(self, key: bytes) -> Outcome | None:
        """A run's outcome, without its curves."""
        row = self._connection.execute("SELECT outcome FROM runs WHERE key = ?", (key,)).fetchone()
        return row and _unpacked(row[0], Outcome)

    def curves(self, key: bytes) -> Curves | None:
        return _unpacked(
            self._connection.execute("SELECT curves FROM runs WHERE key = ?", (key,)).fetchone()[0], Curves | None
        )

    def save(self, outcomes: Iterable[tuple[bytes, Outcome]]) -> None:
        """Keep all of these or none."""
        rows = [(key, _packed(replace(outcome, curves=None)), _packed(outcome.curves)) for key, outcome in outcomes]
        with self._connection:
            self._connection.executemany("REPLACE INTO runs VALUES (?, ?, ?)", rows)


def usual_folder(name: str) -> Path:
    return Path(os.environ.get("SCHUSS_STUDIES") or "schuss-studies") / name


@contextmanager
def study_folder(folder: Path, identity: dict[str, Any]) -> Iterator[Store]:
    """Open or start the folder of the study that `identity` describes. Any other study's folder is refused."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder} ({error.strerror}); choose another with --out") from None
    try:
        tempfile.TemporaryFile(dir=folder).close()  # SQLite would not tell the cause
    except OSError as error:
        raise InputError(f"cannot write in {folder} ({error.strerror}); choose another folder with --out") from None
    for name in () if (folder / DATABASE).exists() else (PAGE, RANKING):
        if (folder / name).exists():
            raise InputError(f"{folder} has a {name} that belongs to no study here; choose another folder with --out")
    with _opened(folder, create=True) as store:
        found = store.fact("identity", dict[str, Any])
        if found is None:
            store.save_fact("identity", identity)
        elif differing := [name for name in identity if found.get(name) != identity[name]]:
            raise InputError(
                f"{folder} holds another study, which differs in its {' and '.join(differing)}; "
                "choose another folder with --out"
            )
        with store.writing():
            yield store


@contextmanager
def existing_folder(folder: Path) -> Iterator[Store]:
    try:
        if not (folder / DATABASE).is_file():
            raise InputError(f"{folder} is not a study's folder: it has no {DATABASE}")
    except OSError as error:
        raise InputError(f"cannot read {folder} ({error.strerror})") from None
    with _opened(folder, create=False) as store:
        yield store


def unfinished(folder: Path) -> InputError:
    return InputError(f"the study in {folder} has not finished; run its command again to resume it")


def load_study(folder: Path) -> Study:
    """Read the last finished study of a folder."""
    with existing_folder(folder) as store:
        if study := store.fact("study", Study):
            return study
        if store.paper:
            raise InputError(f"{folder} holds a paper's experiments; open it with schuss.papers.load")
    raise unfinished(folder)


@contextmanager
def _opened(folder: Path, create: bool) -> Iterator[Store]:
    try:
        with closing(sqlite3.connect(folder / DATABASE, timeout=0)) as connection:
            # The lock keeps out a second process, and dies with this one. It also spares the log its shared memory.
            connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA locking_mode = EXCLUSIVE")
            if create and not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                connection.executescript(_SCHEMA)
            _check_format(connection, folder)
            yield Store(connection, folder)
    except (sqlite3.DatabaseError, msgspec.MsgspecError) as error:
        raise InputError(_cause(error, folder)) from None


def _cause(error: Exception, folder: Path) -> str:
    code, path = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_"), folder / DATABASE
    if code.startswith("BUSY"):
        return f"another process is using {folder}; wait for it, or choose another with --out"
    if code.startswith(("READONLY", "CANTOPEN", "PERM", "IOERR_LOCK")):
        return f"cannot use {path} ({error}); it needs permission to read and write that file and its folder"
    if code.startswith(("FULL", "IOERR")):
        kept = ": the finished runs are kept" if os.path.exists(path) else ""
        return (
            f"cannot use {path} ({error}). If the disk is full, free some space and run the same command again{kept}."
        )
    return f"{path} is damaged, or is not a study ({error})"


def _check_format(connection: sqlite3.Connection, folder: Path) -> None:
    application, version = (
        connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
    )
    if application != _APPLICATION:
        raise InputError(f"{folder / DATABASE} was not written by Schuss; choose another folder")
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, which needs a newer Schuss")
