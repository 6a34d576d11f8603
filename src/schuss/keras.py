"""Every elementwise rule as a Keras 3 optimizer, on any of Keras's backends."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from schuss.errors import InputError, MissingExtra, require
from schuss.rules.catalogue import find
from schuss.rules.portable import Portable
from schuss.rules.recording import Recording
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


_TRAINING_WEIGHTS, _UNDECAYED = "training_weights_", "undecayed"  # saved beside the optimizer's numbered variables


@dataclass(frozen=True)
class _SetAside:
    """The training weights by their variables' positions, while the model holds the evaluation weights."""

    iteration: int
    weights: dict[int, np.ndarray]


@keras.saving.register_keras_serializable("schuss")
class Optimizer(keras.optimizers.Optimizer):
    """An optimizer of `schuss list`, or your own rule, with its PyTorch class's settings and defaults.

    The rate is `lr` or `learning_rate`, and may be a schedule. Keras's own options, such as `clipnorm`, work as usual.
    """

    def __init__(self, rule: str | Rule, **options: Any) -> None:
        found = find(rule)
        if "lr" in options and "learning_rate" in options:
            raise InputError("`lr` and `learning_rate` are the same setting; give one of them")
        settings = {name: options.pop(name) for name in found.settings if name in options}
        rate = options.pop("learning_rate", settings.pop("lr", found.defaults["lr"]))
        super().__init__(learning_rate=rate if callable(rate) else float(rate), **options)
        self._portable = Portable(found, settings if callable(rate) else settings | {"lr": rate}, ops, _cast)
        self._aside: _SetAside | None = None

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._undecayed = np.array([not self._use_weight_decay(variable) for variable in variables])
        self._kept, self._started = [], []
        for variable in variables:
            program = self._recording(variable).step
            label = getattr(variable, "path", variable.name).replace("/", "_").replace(":", "_")  # or a tf.Variable
            self._kept.append(
                [
                    self.add_variable(variable.shape if shape else (), dtype=program.precision, name=f"{label}_{name}")
                    for name, shape in program.state.items()
                ]
            )
            self._started.append(self.add_variable((), name=f"{label}_started"))

    def apply(self, grads: Any, trainable_variables: Any = None) -> None:
        if keras.backend.backend() == "tensorflow":
            import tensorflow as tf

            # An embedding's gradient lists rows, some twice. They are added up before anything clips or scales them.
            grads = [tf.convert_to_tensor(g) if isinstance(g, tf.IndexedSlices) else g for g in grads]
        super().apply(grads, trainable_variables)

    def _backend_update_step(self, grads: list[Any], trainable_variables: list[Any], learning_rate: Any) -> None:
        if self._aside:
            warnings.warn(
                "training goes on from the averaged weights; to go on from the training weights, "
                "give fit the callback schuss.keras.AveragedWeights(), or call optimizer.train() first",
                stacklevel=2,
            )
        pairs = list(zip(grads, trainable_variables, strict=True))
        if keras.backend.backend() == "tensorflow":
            pairs = self._all_reduce_sum_gradients(pairs)  # under tf.distribute, every replica takes the same step
        for gradient, variable in pairs:
            recording, at = self._recording(variable), self._get_variable_index(variable)
            changed = {"lr": learning_rate} | ({"weight_decay": 0.0} if self._undecayed[at] else {})
            weight, kept = _value(variable), self._state(variable)
            # State starts at the first step, not in `build`, so that weights can be loaded in between.
            _, starts = self._portable.run(recording.start, weight, changed=changed)
            started = _value(self._started[at]) > 0
            state = {name: ops.where(started, _value(kept[name]), starts[name]) for name in kept}
            new, state = self._portable.run(recording.step, weight, gradient, state, changed)
            for name, value in state.items():  # before the weight, which a value may be a view of
                self.assign(kept[name], value)
            self.assign(self._started[at], 1.0)
            self.assign(variable, _cast(new, variable.dtype))

    @contextmanager
    def evaluation(self) -> Iterator[None]:
        """Within this block the model holds the weights to evaluate and to ship. Most rules have no separate ones."""
        nested = bool(self._training_weights())
        try:
            self.eval()
            yield
        finally:
            if not nested:
                self.train()

    def eval(self) -> None:
        """Switch to the evaluation weights. A model that is saved now holds the training weights too."""
        if self._portable.rule.evaluate is None or self._training_weights():
            return
        aside = self._aside = _SetAside(int(self._iterations.numpy()), {})
        for at, variable in enumerate(self._trainable_variables):
            program = self._recording(variable).evaluate
            if program and self._started[at].numpy():
                aside.weights[at] = np.array(variable.numpy())
                state = {name: _value(value) for name, value in self._state(variable).items()}
                new, _ = self._portable.run(program, _value(variable), None, state)
                # A copy, because JAX's trainer frees the weights' buffers, and this one may be the state's.
                variable.assign(ops.copy(_cast(new, variable.dtype)))

    def train(self) -> None:
        """Switch back to exactly the weights that were being trained."""
        for at, weight in self._training_weights().items():
            self._trainable_variables[at].assign(weight)
        self._aside = None

    def _training_weights(self) -> dict[int, np.ndarray]:
        """Those that were set aside, unless training has gone on without them. A compiled step cannot drop them."""
        return self._aside.weights if self._aside and self._aside.iteration == self._iterations.numpy() else {}

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        for at, weight in self._training_weights().items():
            store[f"{_TRAINING_WEIGHTS}{at}"] = weight
        if self.built and self._undecayed.any():
            store[_UNDECAYED] = self._undecayed.astype("uint8")

    def load_own_variables(self, store: Any) -> None:
        names = list(store.keys())
        numbered = {name: store[name] for name in names if name.isdigit()}
        super().load_own_variables(numbered)
        self._aside = None
        if len(numbered) != len(self.variables):  # Keras has warned, and loaded nothing
            return
        if _UNDECAYED in names:
            self._undecayed = np.array(store[_UNDECAYED], bool)
        saved = {at: f"{_TRAINING_WEIGHTS}{at}" for at in range(len(self._trainable_variables))}
        if weights := {at: np.array(store[name]) for at, name in saved.items() if name in names}:
            self._aside = _SetAside(int(self._iterations.numpy()), weights)

    def get_config(self) -> dict[str, Any]:
        config = {key: value for key, value in super().get_config().items() if key != "weight_decay"}
        settings = {key: value for key, value in self._portable.settings.items() if key != "lr"}
        return config | {"rule": self._portable.rule.name, **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Optimizer":
        """A rule of your own is looked up by its name among the custom objects."""
        own = keras.saving.get_registered_object(config["rule"], custom_objects)
        return super().from_config(config | {"rule": own if isinstance(own, Rule) else config["rule"]}, custom_objects)

    def _recording(self, variable: Any) -> Recording:
        return self._portable.recording(keras.backend.standardize_dtype(variable.dtype))

    def _state(self, variable: Any) -> dict[str, Any]:
        names = self._recording(variable).step.state
        return dict(zip(names, self._kept[self._get_variable_index(variable)], strict=True))


class AveragedWeights(keras.callbacks.Callback):
    """Makes `fit` validate, save and end with the evaluation weights, and resume from the training weights.

    It may stand anywhere among the callbacks, and does nothing for an optimizer that has one set of weights.
    """

    _READERS = ("get_weights", "save", "save_weights")

    def on_train_begin(self, logs: Any = None) -> None:
        # Keras has no hook for saving, and a switch after every batch would cost more than the step.
        self.model.__dict__.update({name: partial(self._read, name) for name in self._READERS})

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        for optimizer in _ours(self.model.optimizer):
            optimizer.train()

    def on_test_begin(self, logs: Any = None) -> None:
        for optimizer in _ours(self.model.optimizer):
            optimizer.eval()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.on_test_begin()

    def on_train_end(self, logs: Any = None) -> None:
        for name in self._READERS:
            self.model.__dict__.pop(name, None)

    def _read(self, name: str, *arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            for optimizer in _ours(self.model.optimizer):
                stack.enter_context(optimizer.evaluation())
            return getattr(type(self.model), name)(self.model, *arguments, **options)


def _ours(optimizer: Any) -> list[Optimizer]:
    """Schuss's optimizers, also within a `LossScaleOptimizer` or a `MultiOptimizer`."""
    if hasattr(optimizer, "inner_optimizer"):
        return _ours(optimizer.inner_optimizer)
    return [each for each in getattr(optimizer, "optimizers", [optimizer]) if isinstance(each, Optimizer)]


def _value(variable: Any) -> Any:
    return _cast(variable, variable.dtype)


def _cast(value: Any, dtype: Any) -> Any:
    return ops.cast(ops.convert_to_tensor(value, dtype if isinstance(value, float) else None, sparse=False), dtype)
