"""Which folder a comparison uses. It never takes up runs of other code or data than today's."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

from schuss.study.budget import Plan
from schuss.study.executors import Executor
from schuss.study.jobs import Done
from schuss.study.store import AnotherStudy, Store, study_folder, usual_folder
from schuss.tasks.protocol import Comparable
from schuss.user_code.inputs import first_change

_ROUNDING = 1e-4  # between two kinds of processor


@contextmanager
def comparison_folder(
    out: Path | None, workload: Comparable, plan: Plan, executor: Executor, pilots: list[Done]
) -> Iterator[Store]:
    """Without `out`, a task whose files have changed gets the next folder of its name."""
    identity, inputs = _identity(workload, plan, executor), {k: v for done in pilots for k, v in done.inputs.items()}
    probes = [done.value.probe for done in pilots]

    def change(store: Store) -> str | None:
        if path := first_change(store.inputs(), inputs):
            return f"{path} has changed since its runs were made"
        stored = store.fact("probe", float)
        if not probes or stored is None or _agree(stored, probes[0]):
            return None
        if len(probes) == 1:
            probes.extend(done.value.probe for done in executor.finish([pilots[0].job]))
        # A task that does not repeat itself cannot be judged so.
        return "the task's first step now gives another result" if _agree(*probes) else None

    name = re.sub(r"[^\w-]+", "-", Path(workload.info.name).stem).strip("-")[:40] or "study"
    name += f"-{sha256(repr(identity).encode()).hexdigest()[:8]}"
    with ExitStack() as stack:
        for number in count(1):
            try:
                folder = out or usual_folder(name if number == 1 else f"{name}-{number}")
                store = stack.enter_context(study_folder(folder, identity, change))
                break
            except AnotherStudy:
                if out:
                    raise
        store.save_inputs(inputs)
        if probes:
            store.save_fact("probe", probes[0])
        yield store


def _agree(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_ROUNDING)


def _identity(workload: Comparable, plan: Plan, executor: Executor) -> dict[str, Any]:
    """What makes a study the same study: all but its optimizers, and how far a budget goes. Messages show the keys."""
    counts = {"trials": plan.trials, "splits": plan.splits, "seeds": plan.seeds} if plan.trials else {}
    training = {name.replace("_", " "): value for name, value in asdict(plan.training).items() if name != "steps"}
    found = {"task (data, model, metric or seed)": workload.digest, **counts, "seed": plan.seed, **training}
    given = {
        "steps": plan.training.steps,
        "device": workload.uses_pytorch and executor.device.kind,
        "use of equal time": plan.equal_time,
    }
    return found | {name: value for name, value in given.items() if value}
