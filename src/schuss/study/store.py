"""A study's folder. Every run is committed to SQLite as it ends; the values are MessagePack, never code."""

import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from schuss.engines.training import Curves
from schuss.errors import InputError
from schuss.study import formats
from schuss.study.formats import APPLICATION, FORMAT, Key, packed, unpacked
from schuss.study.records import Study
from schuss.tasks.runs import Outcome
from schuss.user_code.inputs import CHANGED, Inputs, Stamp

DATABASE, PAGE, RANKING = "study.sqlite", "report.html", "ranking.csv"


class Store:
    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self._connection, self.folder = connection, folder.absolute()  # the working directory may change, or go
        self._file = (folder / DATABASE).stat()
        self._format = connection.execute("PRAGMA user_version").fetchone()[0]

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
        if self._format < FORMAT:
            formats.migrate(self._connection, self._format)
            self._format = FORMAT
        yield
        if self.is_gone:  # a log of that name would now be another study's
            return
        with suppress(sqlite3.OperationalError):  # all is committed, and a folder with a log opens too
            self._connection.execute("PRAGMA journal_mode = DELETE")

    def fact(self, name: str, kind: Any) -> Any:
        row = self._connection.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return row and unpacked(formats.fact_from_format_1(name, row[0]) if self._format == 1 else row[0], kind)

    def save_fact(self, name: str, value: Any) -> None:
        with self._connection:
            self._connection.execute("REPLACE INTO facts VALUES (?, ?)", (name, packed(value)))

    @property
    def paper(self) -> str | None:
        """The paper whose experiments the folder holds; None for a comparison."""
        return (self.fact("identity", dict[str, Any]) or {}).get("paper")

    def is_unused(self) -> bool:
        query = "SELECT 1 FROM runs UNION ALL SELECT 1 FROM facts WHERE name IN ('study', 'experiments') LIMIT 1"
        return not self._connection.execute(query).fetchone()

    def clear(self) -> None:
        with self._connection:
            for table in ("facts", "inputs")[: 1 + (self._format > 1)]:
                self._connection.execute(f"DELETE FROM {table}")

    def count(self) -> int:
        return self._connection.execute("SELECT count(*) FROM runs").fetchone()[0]

    def outcome(self, key: Key) -> Outcome | None:
        """A run's outcome, without its curves. One that is found under its key of format 1 gets the new one."""
        query = "SELECT outcome, run FROM runs WHERE key IN (?, ?)"
        row = self._connection.execute(query, (key.digest, key.in_format_1)).fetchone()
        if row and row[1] is None:
            with self._connection:
                self._connection.execute("UPDATE runs SET key = ?, run = ? WHERE key = ?", key)
        return row and unpacked(row[0], Outcome)

    def curves(self, key: Key) -> Curves | None:
        row = self._connection.execute("SELECT curves FROM runs WHERE key = ?", (key.digest,)).fetchone()
        return unpacked(row[0], Curves | None)

    def save(self, outcomes: Iterable[tuple[Key, Outcome]]) -> None:
        """Keep all of these or none."""
        rows = [
            (key.digest, packed(replace(outcome, curves=None)), packed(outcome.curves), key.description)
            for key, outcome in outcomes
        ]
        with self._connection:
            self._connection.executemany("REPLACE INTO runs VALUES (?, ?, ?, ?)", rows)

    def inputs(self) -> Inputs:
        """The files that the stored runs have read."""
        rows = self._connection.execute("SELECT * FROM inputs") if self._format > 1 else ()
        return {os.fsdecode(path): Stamp(*stamp) for path, *stamp in rows}

    def save_inputs(self, inputs: Inputs) -> None:
        """A file that some runs have read in one state and some in another matches nothing from then on."""
        with self._connection:
            for name, stamp in inputs.items():
                path = os.fsencode(name)
                old = self._connection.execute("SELECT status, contents FROM inputs WHERE path = ?", (path,)).fetchone()
                kept = stamp if old is None or stamp.matches(Stamp(*old)) else CHANGED
                self._connection.execute("REPLACE INTO inputs VALUES (?, ?, ?)", (path, *kept))


class AnotherStudy(InputError):
    """A folder holds runs that are not this study's."""


def usual_folder(name: str) -> Path:
    return Path(os.environ.get("SCHUSS_STUDIES") or "schuss-studies") / name


@contextmanager
def study_folder(
    folder: Path, identity: dict[str, Any], change: Callable[[Store], str | None] = lambda store: None
) -> Iterator[Store]:
    """Open or start the folder of the study that `identity` describes. Any other study's folder is refused.

    `change(store)` tells what else is no longer as it was for the stored runs.
    """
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
        found = store.fact("identity", dict[str, Any]) or {}
        if store.is_unused():  # a study that was refused, or not started, has no claim on it
            store.clear()
            store.save_fact("identity", identity)
        elif differing := [name for name in identity | found if found.get(name) != identity.get(name)]:
            raise AnotherStudy(
                f"{folder} holds another study, which differs in its {' and '.join(differing)}; "
                "choose another folder with --out"
            )
        elif changed := change(store):
            raise AnotherStudy(f"{folder} holds another study: {changed}; choose another folder with --out")
        with store.writing():
            yield store


@contextmanager
def existing_folder(folder: Path) -> Iterator[Store]:
    try:
        (folder / DATABASE).stat()
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{folder} is not a study's folder: it has no {DATABASE}") from None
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
                connection.executescript(formats.SCHEMA)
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
    if application != APPLICATION:
        raise InputError(f"{folder / DATABASE} was not written by Schuss; choose another folder")
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, which needs a newer Schuss")
