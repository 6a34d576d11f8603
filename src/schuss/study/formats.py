"""What a study's folder holds, field by field, and how older formats become the newest.

A record is written only with the fields that are listed here, so no change to a class changes the format unnoticed.
"""

import dataclasses
import sqlite3
from functools import cache
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
import numpy as np

from schuss.tasks.runs import Run

FORMAT = 5
APPLICATION = int.from_bytes(b"Schs")

_RUNS = "CREATE TABLE runs (key BLOB PRIMARY KEY, outcome BLOB NOT NULL, curves BLOB, run BLOB)"
_INPUTS = "CREATE TABLE inputs (path BLOB PRIMARY KEY, status TEXT NOT NULL, contents TEXT NOT NULL)"
SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
{_RUNS};
{_INPUTS};
PRAGMA application_id = {APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""

RECORDS = {
    "Outcome": "steps diverged validation_loss test_score seconds error curves "
    "constant_prediction converged test_influence validation_blocks",
    "Score": "value influence",
    "Curves": "steps training_loss validation_loss training_accuracy validation_accuracy statistics path",
    "Study": "info plan pace candidates splits runs steps profiles failures source footprints effects extrapolation "
    "side_runs",
    "SideRun": "label stage point split seed size outcome",
    "TaskInfo": "name target problem rows classes columns notes model network metric metric_words higher_is_better "
    "fixed_test digest pretrained tested clip grouped scheduled is_function weights accumulate chronological",
    "Plan": "trials splits seeds seed training race_steps budget finalists equal_time sizes for_size for_steps",
    "Training": "epochs batch_size patience max_steps steps",
    "Pace": "rows batch_size steps interval",
    "Candidate": "label name defaults space class_name module fixed averaged matrices given steps",
    "Range": "low high scale from_trials",
    "SplitResult": "tuned reference baselines trials adamw plain baseline_influence robust",
    "Finalist": "label point outcomes dropped",
    "Trial": "point validation_loss diverged is_short",
    "Profile": "steps bands reached steps_to_target seconds_to_target overfit unfinished",
    "Footprint": "step_seconds state_bytes",
    "Extrapolation": "wider longer factor points check",
    "Failure": "label runs traceback",
    "Measurement": "key runs epochs full command hardware lines asides starts notes bias_correction",
    "Line": "label params figures by_run diverged step_seconds epochs curves path trials scored",
    "Figure": "value spread runs published published_spread",
}


class Key(NamedTuple):
    """A run's name in the store."""

    digest: bytes
    description: bytes
    """What the digest is taken of."""
    in_format_1: bytes


def key_of(run: Run, optimizer: str, scope: str) -> Key:
    """`optimizer` is the digest of its mathematics and defaults."""
    training = run.training
    fields: dict[str, Any] = {
        "task": scope,
        "optimizer": sha256(optimizer.encode()).hexdigest()[:32],
        "point": run.point,
    }
    fields |= {"split": run.split, "seed": run.seed, "final": run.final, "training": training}
    description = packed(fields | ({} if run.size is None else {"size": run.size}))
    stop = f"epochs={training.epochs}, batch_size={training.batch_size}, patience={training.patience}"
    old = f"{scope}{(optimizer, run.point, run.split, run.seed, run.final)!r}"[:-1]
    old += f", Training({stop}, max_steps={training.max_steps}))" + "with steps or size" * bool(
        training.steps or run.size
    )
    return Key(sha256(description).digest()[:16], description, sha256(old.encode()).digest()[:16])


def packed(value: Any) -> bytes:
    return msgspec.msgpack.encode(_plain(value))


def unpacked(data: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_array)


def _plain(value: Any) -> Any:
    kind = type(value)
    if kind in (int, float, str, bool) or value is None:
        return value
    if isinstance(value, tuple | list):
        return [_plain(each) for each in value]
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        return value.shape, value.astype("<f8").tobytes()
    if isinstance(value, np.generic):
        return value.item()
    return {name: _plain(getattr(value, name)) for name in _fields(kind)} if dataclasses.is_dataclass(kind) else value


@cache
def _fields(kind: type) -> list[str]:
    names = RECORDS.get(kind.__name__, "").split()
    if set(names) != {each.name for each in dataclasses.fields(kind)}:
        raise TypeError(f"{kind.__name__} has other fields than format {FORMAT} gives it")
    return names


def _array(_: type, value: Any) -> np.ndarray:
    return np.frombuffer(value[1], "<f8").reshape(value[0])


def fact_from_format_1(name: str, data: bytes) -> bytes:
    """Two of a study's fields had other names. What has been added since has defaults."""
    if name != "study":
        return data
    names, study = {"about": "info", "contenders": "candidates"}, msgspec.msgpack.decode(data, type=dict[str, Any])
    return msgspec.msgpack.encode({names.get(key, key): value for key, value in study.items()})


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """All of it happens, or none. What formats 3 to 5 added to the records has defaults.

    A run of format 1 keeps its old key, and no description, until it is next asked for.
    """
    with connection:
        connection.execute("BEGIN")
        if version == 1:
            for name, data in connection.execute("SELECT name, value FROM facts").fetchall():
                connection.execute("UPDATE facts SET value = ? WHERE name = ?", (fact_from_format_1(name, data), name))
            connection.execute("ALTER TABLE runs ADD COLUMN run BLOB")
            connection.execute(_INPUTS)
        connection.execute(f"PRAGMA user_version = {FORMAT}")
