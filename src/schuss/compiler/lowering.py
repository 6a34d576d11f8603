"""Lower a program into stages, each of which is one loop over memory or one call of a matrix routine.

A step has three levels:

- The *head* works out the scalars that need no array, and with them chooses a *branch*: the program without the
  products and decompositions that this step leaves out.
- A branch has *rounds*. Between two rounds, sums over the model are completed, so all tensors wait for each other.
- A round has *stages*. State is updated where it lies, by the first stage that may overwrite it.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

from schuss.compiler.program import DECOMPOSITIONS, MATRIX_ROUTINES, WEIGHT, Node, Program
from schuss.rules.modifiers import CLIPPING
from schuss.rules.shapes import SCALAR, Shape, factors
from schuss.rules.values import CONDITIONS

_MOST_CONDITIONS = 4  # each one doubles the branches; under any further ones, both sides are computed


class Place(NamedTuple):
    """Where a value lies.

    The kinds are "weight", "gradient" and "state"; "buffer" in the scratch memory; "cell" for a tensor's scalar;
    and for a sum over the model, the tensor's "share" and the "total".
    """

    kind: str
    key: str | int = ""


class Pass(NamedTuple):
    """One loop over a shape. It computes its nodes element by element from those that lie somewhere."""

    shape: Shape
    reads: Mapping[int, Place]
    stores: tuple[tuple[int, Place], ...]
    sums: tuple[tuple[int, Place], ...] = ()

    def computed(self, program: Program) -> list[int]:
        """The nodes that it computes, in order."""
        return program.needed((at for at, _ in (*self.stores, *self.sums)), self.reads)


class Operand(NamedTuple):
    place: Place
    shape: Shape
    """As it lies."""
    transposed: bool = False


class Call(NamedTuple):
    """One node that a routine computes from whole arrays."""

    node: Node
    operands: tuple[Operand, ...]
    target: Place
    coarse: bool
    """Whether a product may round its operands to bfloat16."""


Stage = Pass | Call


class Buffer(NamedTuple):
    axes: tuple[str, ...]
    dtype: str


class Branch(NamedTuple):
    program: Program
    """Its nodes have the positions of the whole program's."""
    rounds: tuple[tuple[Stage, ...], ...]


class Branching(NamedTuple):
    """A program's branches and rounds. An array library needs no more, since it has its own loops."""

    conditions: tuple[int, ...]
    choices: tuple[int, ...]
    """The branch for each outcome of the conditions, which count as binary digits, the first one highest."""
    programs: tuple[Program, ...]
    sums: tuple[dict[int, int], ...]
    """For each round but the last, the nodes of the sums over the model that it completes, by their numbers."""


@dataclass(frozen=True, eq=False)
class Lowered:
    program: Program
    library: bool
    head: Pass
    branches: tuple[Branch, ...]
    buffers: tuple[Buffer, ...]

    def stages(self) -> Iterator[Stage]:
        return (stage for branch in self.branches for stages in branch.rounds for stage in stages)

    @cached_property
    def cells(self) -> list[Place]:
        passes = [self.head, *(stage for stage in self.stages() if isinstance(stage, Pass))]
        return sorted({place for each in passes for _, place in (*each.stores, *each.sums) if place.kind == "cell"})

    @cached_property
    def keeps_buffers(self) -> bool:
        """Whether a round reads a buffer that an earlier one wrote, so that no other tensor may use it in between."""
        for stages in (stages for branch in self.branches for stages in branch.rounds):
            written: set[Place] = set()
            for stage in stages:
                if any(place.kind == "buffer" and place not in written for place in _read(stage)):
                    return True
                written.update(_written(stage))
        return False

    def dtype(self, place: Place) -> str:
        if place.kind == "buffer":
            return self.buffers[int(place.key)].dtype
        return self.program.dtype if place.kind in ("weight", "gradient") else self.program.precision


@cache
def lower(program: Program, library: bool = False, coarse: bool = False) -> Lowered:
    """Return a program's stages.

    Args:
        library: Whether the calls go to a library of batched arrays, which also takes the sums over axes. It reads
            only buffers, and any of them transposed.
        coarse: Whether products that follow from `ops.coarse` are in bfloat16. A library's buffers then are too.
    """
    plan, buffers = branching(program), list[Buffer]()
    branches = tuple(
        Branch(each, _Scheduler(each, library, coarse).rounds(plan.sums, buffers)) for each in plan.programs
    )
    stages = (stage for branch in branches for stages in branch.rounds for stage in stages)
    cells = {place for stage in stages for place in _read(stage) if place.kind == "cell" and place.key in program.host}
    counters = [(program.results[name], Place("state", name)) for name in program.counters]
    reads = {at: Place("state", str(node.label)) for at, node in enumerate(program.nodes) if node.op == "state"}
    head = Pass(SCALAR, reads, (*((int(cell.key), cell) for cell in sorted(cells)), *counters))
    return Lowered(program, library, head, branches, tuple(buffers))


@cache
def branching(program: Program) -> Branching:
    conditions = _conditions(program)
    outcomes = product((False, True), repeat=len(conditions))
    taken = [_specialised(program, dict(zip(conditions, outcome, strict=True))) for outcome in outcomes]
    distinct = {_essence(each): each for each in taken}
    choices = tuple(list(distinct).index(_essence(each)) for each in taken)
    return Branching(conditions, choices, tuple(distinct.values()), _rounds(program))


def _conditions(program: Program) -> tuple[int, ...]:
    """The conditions that the head can decide, and that spare a product or a decomposition."""

    def calls(each: Program) -> int:
        return sum(each.nodes[at].op in MATRIX_ROUTINES for at in each.needed(each.results.values()))

    if not calls(program):
        return ()
    candidates = sorted({node.args[0] for node in program.nodes if node.op == "where" and node.shape} & program.host)
    sparing = [
        at
        for at in candidates
        if any(calls(_specialised(program, {at: holds})) < calls(program) for holds in (False, True))
    ]
    return tuple(sparing[:_MOST_CONDITIONS])


def _specialised(program: Program, outcomes: Mapping[int, bool]) -> Program:
    """The program in which each choice between arrays under these conditions has been made."""
    nodes: list[Node] = []
    moved: dict[int, int] = {}
    for at, node in enumerate(program.nodes):
        node = node._replace(args=tuple(moved.get(arg, arg) for arg in node.args))
        if node.op == "where" and node.shape and node.args[0] in outcomes:
            chosen = node.args[1 if outcomes[node.args[0]] else 2]
            node = node._replace(op="repeat", args=(chosen,))
            if nodes[chosen].shape == node.shape:
                moved[at] = chosen
        nodes.append(node)
    return replace(program, nodes=tuple(nodes), results={k: moved.get(at, at) for k, at in program.results.items()})


def _essence(program: Program) -> tuple[object, ...]:
    return *program.results.values(), *(program.nodes[at] for at in program.needed(program.results.values()))


def _rounds(program: Program) -> tuple[dict[int, int], ...]:
    """Clipping has the first round to itself, so that groups with and without it agree on the later ones."""
    after: list[int] = []  # for each node, the last round that it waits for
    sums: list[dict[int, int]] = []
    for at, node in enumerate(program.nodes):
        after.append(max((after[arg] for arg in node.args), default=0))
        if node.op == "model_sum":
            after[at] += node.label != CLIPPING
            sums += [{} for _ in range(after[at] + 1 - len(sums))]
            sums[after[at]][int(node.label)] = at
    return tuple(sums)


def _read(stage: Stage) -> list[Place]:
    return list(stage.reads.values()) if isinstance(stage, Pass) else [each.place for each in stage.operands]


def _written(stage: Stage) -> list[Place]:
    return [place for _, place in (*stage.stores, *stage.sums)] if isinstance(stage, Pass) else [stage.target]


class _Job(NamedTuple):
    """A node to compute and, for a result, its home. Without one, it is kept for later stages."""

    node: int
    home: Place | None = None


class _Scheduler:
    """Orders one branch's jobs, and puts as many as possible in each pass."""

    def __init__(self, program: Program, library: bool, coarse: bool) -> None:
        self.program, self.nodes, self.library = program, program.nodes, library
        self.lying: dict[int, Place] = {at: Place("cell", at) for at in program.host}
        self.coarse: set[int] = set()
        self.jobs: set[_Job] = set()
        for at in program.needed(program.results.values()):
            op, args, shape, label = self.nodes[at]
            arrays = {arg for arg in args if self.nodes[arg].shape}
            if (
                coarse
                and shape
                and op not in {"sum", *DECOMPOSITIONS}
                and (op == "coarse" or set() < arrays <= self.coarse)
            ):
                self.coarse.add(at)
            if op in ("weight", "gradient", "state"):
                self.lying.setdefault(at, Place(op, label if op == "state" else ""))  # type: ignore[arg-type]
            if op == "model_sum":
                self.jobs.add(_Job(args[0], Place("share", int(label))))
        for name, at in program.results.items():
            home = Place("weight") if name == WEIGHT else Place("state", name)
            if (
                (name == WEIGHT or name in program.state)
                and name not in program.counters
                and self.lying.get(at) != home
            ):
                self.jobs.add(_Job(at, home))
        for job in list(self.jobs):
            self._find_kept(job.node, self._shape(job), set())

    def rounds(self, sums: tuple[dict[int, int], ...], buffers: list[Buffer]) -> tuple[tuple[Stage, ...], ...]:
        """Adds to `buffers`, which all branches share."""
        rounds = []
        for completed in sums:
            due = set(self.program.needed(completed.values()))
            shares = {Place("share", number) for number in completed}
            rounds.append(
                self._stages({job for job in self.jobs if job.home in shares or (not job.home and job.node in due)})
            )
            self.lying |= {at: Place("total", number) for number, at in completed.items()}
        rounds.append(self._stages(self.jobs))
        allocated = iter(self._allocated([stage for stages in rounds for stage in stages], buffers))
        return tuple(tuple(next(allocated) for _ in stages) for stages in rounds)

    def _find_kept(self, at: int, shape: Shape, seen: set[tuple[int, Shape]]) -> None:
        """Add a job for each node below this one that a pass over the shape cannot, or should not, compute itself."""
        if at in self.lying or (at, shape) in seen:
            return
        seen.add((at, shape))
        op, args, own, _ = self.nodes[at]
        if op == "reshape" or self._is_call(at):
            for source in (self._source(arg) for arg in (self._operands(at) if op != "reshape" else args)):
                if op != "reshape" and source in self.lying and not self._is_readable(self.lying[source]):
                    self.jobs.add(_Job(source))
                if source not in self.lying:
                    self.jobs.add(_Job(source))
                    self._find_kept(source, self.nodes[source].shape, seen)
        elif op != "model_sum":
            inlined = op != "sum" and (own == shape or op == "index" or (op in CONDITIONS and bool(own)))
            for arg in args:
                self._find_kept(arg, shape if inlined else self._shape(_Job(at)), seen)
            if inlined:
                return
        if op not in ("reshape", "model_sum"):
            self.jobs.add(_Job(at))

    def _stages(self, due: set[_Job]) -> list[Stage]:
        stages: list[Stage] = []
        while waiting := sorted(due & self.jobs, key=lambda job: (bool(self._shape(job)), job.node, str(job.home))):
            stage = next(filter(None, (self._stage(job, due) for job in waiting)), None)
            if stage is None:  # two homes of unlike shapes wait for each other, so one's old value moves aside
                old = next(at for at, place in self.lying.items() if place in (job.home for job in waiting))
                self.jobs.add(_Job(old))
                stage = self._stage(_Job(old), {_Job(old)})
            assert stage is not None
            stages.append(stage)
        return stages

    def _stage(self, first: _Job, due: set[_Job]) -> Stage | None:
        """Take a job, and all that can go with it, off the list. Return None if it has to wait."""
        if not self._is_ready(first):
            return None
        if not first.home and self._is_call(first.node):
            return self._call(first.node)
        shape = self._shape(first)
        able = {
            job
            for job in self.jobs
            if (job in due or (job.home and job.home.kind != "share"))
            and (job.home or not self._is_call(job.node))
            and self._shape(job) == shape
            and self._is_ready(job)
        }
        while blocked := self._overwriting(able):
            able -= blocked
        return self._pass(shape, able) if first in able else None

    def _call(self, at: int) -> Call:
        operands = tuple(
            Operand(self.lying[self._source(read)], self.nodes[read].shape, read != arg)
            for read, arg in zip(self._operands(at), self.nodes[at].args, strict=True)
        )
        self.jobs.remove(_Job(at))
        self.lying[at] = Place("buffer", at)
        return Call(self.nodes[at], operands, self.lying[at], at in self.coarse)

    def _pass(self, shape: Shape, jobs: set[_Job]) -> Pass:
        reads = {
            at: self.lying[self._source(at)]
            for job in jobs
            for at in self._inputs(job)
            if self._source(at) in self.lying
        }
        homes, kept = self._homes(jobs), {job.node for job in jobs if not job.home}
        own = {
            at: Place("buffer" if self.nodes[at].shape else "cell", at)
            for at in sorted(kept)
            if at not in homes or (shape and self.library)
        }
        summed = {at for at in own if self.nodes[at].op == "sum"}
        stores = [
            *sorted((job.node, job.home) for job in jobs if job.home),
            *((at, own[at]) for at in own if at not in summed),
        ]
        self.jobs -= jobs | {_Job(at) for at, home in homes.items() if self._is_readable(home)}
        self.lying |= homes | own
        return Pass(shape, reads, tuple(stores), tuple((at, own[at]) for at in sorted(summed)))

    def _homes(self, jobs: set[_Job]) -> dict[int, Place]:
        """The results that later stages can read from their homes."""
        return {
            job.node: job.home
            for job in sorted(jobs, key=str)
            if job.home
            and job.home.kind != "share"
            and self.nodes[job.node].shape == self._shape(job)
            and (job.home.kind == "state" or self.program.dtype == self.program.precision)
            and (job.node not in self.lying or self.lying[job.node] in (each.home for each in jobs))
        }

    def _overwriting(self, jobs: set[_Job]) -> set[_Job]:
        """Those of a pass's jobs that would overwrite what a later stage needs."""
        stored = {*self._homes(jobs), *(job.node for job in jobs if not job.home)}
        later = {self._source(at) for job in self.jobs - jobs for at in self._inputs(job, stored)} - stored
        needed = {self.lying.get(at) for at in later}
        return {job for job in jobs if job.home and job.home in needed}

    def _inputs(self, job: _Job, stored: Iterable[int] = ()) -> set[int]:
        """The nodes that a job reads from memory."""
        found, seen, shape = set(), set(), self._shape(job)
        if not job.home and self._is_call(job.node):
            return set(self._operands(job.node))
        computed = not job.home and job.node not in self.lying
        pending = list(self.nodes[job.node].args) if computed else [job.node]
        while pending:
            if (at := pending.pop()) not in seen:
                seen.add(at)
                op, args, own, _ = self.nodes[at]
                apart = _Job(at) in self.jobs and (own != shape or op == "sum" or self._is_call(at))
                if at in self.lying or at in stored or apart or op in ("reshape", "model_sum"):
                    found.add(at)
                else:
                    pending.extend(args)
        return found

    def _is_ready(self, job: _Job) -> bool:
        sources = [self._source(at) for at in self._inputs(job)]
        if not job.home and self._is_call(job.node):
            return all(at in self.lying and self._is_readable(self.lying[at]) for at in sources)
        return all(at in self.lying for at in sources)

    def _is_readable(self, place: Place) -> bool:
        """By a call."""
        in_precision = place.kind == "state" or self.program.dtype == self.program.precision
        return place.kind == "buffer" or (in_precision and not self.library)

    def _is_call(self, at: int) -> bool:
        op, _, shape, _ = self.nodes[at]
        return op in MATRIX_ROUTINES or (self.library and op == "sum" and bool(shape))

    def _operands(self, at: int) -> list[int]:
        """A product reads its left operand untransposed, with the strides swapped, and a library's also its right."""
        op, args, _, _ = self.nodes[at]
        return [
            self.nodes[arg].args[0]
            if op == "matmul" and self.nodes[arg].op == "transpose" and (self.library or not side)
            else arg
            for side, arg in enumerate(args)
        ]

    def _source(self, at: int) -> int:
        """A reshaped array lies where its source does."""
        return self._source(self.nodes[at].args[0]) if self.nodes[at].op == "reshape" else at

    def _shape(self, job: _Job) -> Shape:
        """What a job's pass loops over."""
        if job.home:
            return self.program.shape if job.home.kind == "weight" else self.program.state.get(job.home.key, SCALAR)  # type: ignore[arg-type]
        op, args, shape, _ = self.nodes[job.node]
        return self.nodes[args[0]].shape if op == "sum" else shape

    def _allocated(self, stages: list[Stage], buffers: list[Buffer]) -> list[Stage]:
        """Replace each node's own buffer by one of the shared ones, which is free again after its last reader."""
        last_read = {place: at for at, stage in enumerate(stages) for place in _read(stage)}
        places: dict[Place, Place] = {}
        result: list[Stage] = []
        for at, stage in enumerate(stages):
            for own in (place for place in _written(stage) if place.kind == "buffer"):
                node = self.nodes[int(own.key)]
                kind = Buffer(
                    tuple(factors(node.shape)),
                    "bfloat16" if self.library and own.key in self.coarse else self.program.precision,
                )
                # A pass reads each element before it writes it, so it may overwrite what it is the last to read.
                in_place = isinstance(stage, Pass) and node.op != "sum"
                busy = {
                    shared
                    for holder, shared in places.items()
                    if last_read.get(holder, -1) >= at + in_place or holder in _written(stage)
                }
                free = [i for i, its in enumerate(buffers) if its == kind and Place("buffer", i) not in busy]
                places[own] = Place("buffer", free[0] if free else len(buffers))
                buffers += [] if free else [kind]
            result.append(_moved(stage, places))
        return result


def _moved(stage: Stage, places: Mapping[Place, Place]) -> Stage:
    def moved(place: Place) -> Place:
        return places.get(place, place)

    if isinstance(stage, Call):
        operands = tuple(each._replace(place=moved(each.place)) for each in stage.operands)
        return stage._replace(operands=operands, target=moved(stage.target))
    stores, sums = (tuple((at, moved(place)) for at, place in each) for each in (stage.stores, stage.sums))
    return Pass(stage.shape, {at: moved(place) for at, place in stage.reads.items()}, stores, sums)
