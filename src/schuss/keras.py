"""Every elementwise rule as a Keras 3 optimizer, on any of Keras's backends."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from schuss.errors import MissingExtra, require
from schuss.rules.catalogue import find
from schuss.rules.portable import Portable
from schuss.rules.rule import Rule

require("keras", "schuss.keras")

try:
    import keras
    from keras import ops
except ModuleNotFoundError as error:  # Keras installs no backend, and asks for TensorFlow unless it is told otherwise
    raise MissingExtra(
        f"Keras cannot start ({error}); give it a backend, for example with: pip install jax, "
        "and KERAS_BACKEND=jax in the environment"
    ) from error


@keras.saving.register_keras_serializable("schuss")
class Optimizer(keras.optimizers.Optimizer):
    """An optimizer of `schuss list`, or your own rule, with its PyTorch class's settings and defaults.

    The rate is `lr` or `learning_rate`, and may be a schedule. Keras's own options, such as `clipnorm`, work as usual.
    """

    def __init__(self, rule: str | Rule, **options: Any) -> None:
        found = find(rule)
        settings = {name: options.pop(name) for name in found.settings if name in options}
        rate = options.pop("learning_rate", settings.pop("lr", found.defaults["lr"]))
        super().__init__(learning_rate=rate if callable(rate) else float(rate), **options)
        self._portable = Portable(found, settings if callable(rate) else settings | {"lr": rate}, ops, _cast)
        self._config = tuple(settings.items())

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._kept, self._started = [], []
        for variable in variables:
            program, label = self._portable.recording(variable.dtype).step, variable.path.replace("/", "_")
            self._kept.append(
                [
                    self.add_variable(variable.shape if shape else (), dtype=program.precision, name=f"{label}_{name}")
                    for name, shape in program.state.items()
                ]
            )
            self._started.append(self.add_variable((), name=f"{label}_started"))

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        recording, at = self._portable.recording(variable.dtype), self._get_variable_index(variable)
        weight, kept = _value(variable), self._state(variable)
        # State starts at the first step, not in `build`, so that weights can be loaded in between.
        _, starts = self._portable.run(recording.start, weight, lr=learning_rate)
        started = _value(self._started[at]) > 0
        state = {name: ops.where(started, _value(kept[name]), starts[name]) for name in kept}
        new, state = self._portable.run(recording.step, weight, gradient, state, learning_rate)
        self.assign(variable, _cast(new, variable.dtype))
        self.assign(self._started[at], 1.0)
        for name, value in state.items():
            self.assign(kept[name], value)

    @contextmanager
    def evaluation(self) -> Iterator[None]:
        """Within this block the model holds the weights to evaluate and to ship. Most rules have no separate ones."""
        trained = []
        try:
            for at, variable in enumerate(self._trainable_variables):
                program = self._portable.recording(variable.dtype).evaluate
                if program and ops.convert_to_numpy(self._started[at]):
                    trained.append((variable, weight := ops.copy(_value(variable))))
                    state = {name: _value(value) for name, value in self._state(variable).items()}
                    # A copy, because JAX's trainer frees the weights' buffers, and this one may be the state's.
                    variable.assign(ops.copy(self._portable.run(program, weight, None, state)[0]))
            yield
        finally:
            for variable, weight in trained:
                variable.assign(weight)

    def get_config(self) -> dict[str, Any]:
        config = {key: value for key, value in super().get_config().items() if key != "weight_decay"}
        return config | {"rule": self._portable.rule.name, **dict(self._config)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Optimizer":
        """A rule of your own is looked up by its name among the custom objects."""
        own = keras.saving.get_registered_object(config["rule"], custom_objects)
        return super().from_config(config | {"rule": own if isinstance(own, Rule) else config["rule"]}, custom_objects)

    def _state(self, variable: Any) -> dict[str, Any]:
        names = self._portable.recording(variable.dtype).step.state
        return dict(zip(names, self._kept[self._get_variable_index(variable)], strict=True))


def _value(variable: Any) -> Any:
    return _cast(variable, variable.dtype)


def _cast(value: Any, dtype: str) -> Any:
    return ops.cast(ops.convert_to_tensor(value, dtype if isinstance(value, float) else None, sparse=False), dtype)
