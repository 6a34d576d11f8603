"""A rule as pure functions of any array library's arrays, for the Keras and Optax adapters."""

from collections.abc import Callable, Mapping
from typing import Any

from schuss.errors import InputError
from schuss.rules import interpreter
from schuss.rules.catalogue import find
from schuss.rules.program import Program
from schuss.rules.recording import Recording, record
from schuss.rules.rule import Flags, Rule


class Portable:
    """`namespace` has NumPy's function names, and `cast(x, dtype)` converts an array or a number.

    `flags` replaces those of the settings whose numbers are given to each `run`.
    """

    def __init__(
        self,
        name: str | Rule,
        settings: Mapping[str, Any],
        namespace: Any,
        cast: Callable[[Any, str], Any],
        flags: Flags = (),
    ) -> None:
        self.rule, self.namespace, self.cast = find(name), namespace, cast
        if self.rule.matrices:
            raise InputError(f"{self.rule.name} works on whole matrices, and only schuss.optim has it")
        self.settings = dict(settings)
        fixed, self.numbers = self.rule.configure(settings)
        self.flags = tuple(dict(fixed + flags).items())
        self.recording("float32")  # a rule that cannot be compiled fails here

    def recording(self, dtype: str) -> Recording:
        if "float" not in dtype:
            raise InputError(f"{self.rule.name} cannot optimize weights of dtype {dtype}")
        return record(self.rule, self.flags, dtype=dtype)

    def run(
        self,
        program: Program,
        weight: Any,
        gradient: Any = None,
        state: Mapping[str, Any] | None = None,
        changed: Mapping[str, Any] | None = None,
    ) -> tuple[Any, dict[str, Any]]:
        """Return the new weights, if the program gives any, and the new state. `changed` overrides numbers."""

        def working(x: Any) -> Any:
            return None if x is None else self.cast(x, program.precision)

        numbers = self.numbers | {name: working(value) for name, value in (changed or {}).items()}
        leaves = interpreter.leaves(program, numbers, working(weight), working(gradient), state)
        functions = interpreter.namespace_functions(
            self.namespace, narrow=lambda x: working(self.cast(x, program.dtype))
        )
        new, kept = interpreter.run(program, leaves, functions)
        for name, value in kept.items():
            kept[name] = self.namespace.broadcast_to(working(value), weight.shape if program.state[name] else ())
        return new, kept
