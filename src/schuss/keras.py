"""Every rule as a Keras 3 optimizer, on any of Keras's backends."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from schuss.compiler.arrays.functional import Functional, Library, Tensor
from schuss.compiler.arrays.layouts import Route, usual_route
from schuss.compiler.program import WEIGHT
from schuss.errors import InputError, MissingExtra, require
from schuss.rules.catalogue import find
from schuss.rules.rule import Rule
from schuss.rules.schedule import Schedule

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
_DECIDED = "decided_routes"


def _outside_torch_compile(method: Any) -> Any:
    """`torch.compile` would compile the interpreter anew for each operation, instead of the step."""
    if keras.backend.backend() != "torch":
        return method
    import torch

    return torch.compiler.disable(method)


@dataclass(frozen=True)
class _SetAside:
    """The training weights by their variables' positions, while the model holds the evaluation weights."""

    iteration: int
    weights: dict[int, np.ndarray]


@dataclass
class _Router:
    patterns: dict[str, Route]
    decided: list[Route] = field(default_factory=list)
    """They are saved, since loading a model may change its variables' paths."""

    def decide(self, variables: list[Any]) -> list[Route]:
        """The last matrix is taken for the output layer, as in PyTorch."""
        if len(self.decided) == len(variables):
            return self.decided
        paths = list(map(_path, variables))
        routes = [usual_route(path, tuple(each.shape)) for path, each in zip(paths, variables, strict=True)]
        for at in [at for at, route in enumerate(routes) if route][-1:]:
            routes[at] = False
        for pattern, route in self.patterns.items():
            matches = [at for at, path in enumerate(paths) if re.search(pattern, path)]
            if not matches and not self.decided:
                raise InputError(f'routes has "{pattern}", which matches none of the paths {", ".join(paths)}')
            for at in matches:
                routes[at] = route
        self.decided = routes
        return routes


@keras.saving.register_keras_serializable("schuss")
class Optimizer(keras.optimizers.Optimizer):
    """An optimizer of `schuss list`, or your own rule, with its PyTorch class's settings and defaults.

    The rate is `lr` or `learning_rate`, and may be a schedule. Keras's own options, such as `clipnorm`, work as usual.

    `routes` overrides which variables a rule such as Muon takes for hidden matrices. Its keys are regular expressions
    for a variable's path, and the last that matches counts.
    """

    def __init__(self, rule: str | Rule, *, routes: Mapping[str, Route] | None = None, **options: Any) -> None:
        found = find(rule)
        if "lr" in options and "learning_rate" in options:
            raise InputError("`lr` and `learning_rate` are the same setting; give one of them")
        if routes is not None and not found.matrices:
            raise InputError(f"{found.name} treats all weights alike, and takes no routes")
        settings = {name: options.pop(name) for name in found.settings if name in options}
        rate = options.pop("learning_rate", settings.pop("lr", found.defaults["lr"]))
        super().__init__(learning_rate=rate if callable(rate) else float(rate), **options)
        self._rule = Functional(found, settings if callable(rate) else settings | {"lr": rate}, _library())
        self._router = _Router(dict(routes or {}))
        self._aside: _SetAside | None = None

    def build(self, variables: list[Any]) -> None:
        if self.built:
            return
        routes = self._router.decide(variables) if self._rule.rule.matrices else [False] * len(variables)
        super().build(variables)
        self._undecayed = np.array([not self._use_weight_decay(variable) for variable in variables])
        self._views, self._kept, self._started = [], [], []
        for variable, route in zip(variables, routes, strict=True):
            view = self._rule.view(variable.shape, keras.backend.standardize_dtype(variable.dtype), route)
            label, dtype = re.sub("[/:]", "_", _path(variable)), view.trace.step.precision
            self._views.append(view)
            self._kept.append(
                [self.add_variable(shape, dtype=dtype, name=f"{label}_{name}") for name, shape in view.state.items()]
            )
            self._started.append(self.add_variable((), name=f"{label}_started"))

    def routing(self) -> list[tuple[str, Route]]:
        """Each variable's path and route, once the optimizer is built. Empty unless the rule has hidden matrices."""
        return list(zip(map(_path, self._trainable_variables), self._router.decided, strict=False))

    @_outside_torch_compile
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
        gradients = {self._get_variable_index(variable): gradient for gradient, variable in pairs}
        changed = self._rule.scheduled({"lr": ops.convert_to_tensor(learning_rate)}, self.iterations)
        has_shared = any(view.trace.shared for view in self._views)
        begun = ops.any(ops.stack([_value(each) for each in self._started]) > 0) if has_shared else None
        tensors = {}
        for at in range(len(self._views)) if has_shared else gradients:
            tensor = self._tensor(at)
            # State starts at the first step, not in `build`, so that weights can be loaded in between.
            starts, started = self._rule.start(replace(tensor, state={}), changed), _value(self._started[at]) > 0
            state = {
                name: ops.where(begun if name in tensor.view.trace.shared else started, value, starts[name])
                for name, value in tensor.state.items()
            }
            tensors[at] = replace(tensor, gradient=gradients.get(at), state=state)
        for at, new in zip(tensors, self._rule.step(list(tensors.values()), changed), strict=True):
            for name, variable in self._state(at).items():  # before the weight, which a value may be a view of
                if name in new:
                    self.assign(variable, new[name])
            if WEIGHT in new:
                self.assign(self._started[at], 1.0)
                self.assign(self._trainable_variables[at], _cast(new[WEIGHT], self._trainable_variables[at].dtype))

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
        if not self._rule.rule.averages(self._rule.settings) or self._training_weights():
            return
        aside = self._aside = _SetAside(int(self._iterations.numpy()), {})
        for at, variable in enumerate(self._trainable_variables):
            if self._started[at].numpy():
                aside.weights[at] = np.array(variable.numpy())
                new = self._rule.evaluate(self._tensor(at), {})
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
        rule, settings = self._rule.rule, {key: value for key, value in self._rule.settings.items() if key != "lr"}
        if schedule := rule.schedule(settings):
            settings["schedule"] = asdict(schedule)
        if rule.matrices:
            settings |= {"routes": self._router.patterns, _DECIDED: list(self._router.decided)}
        return config | {"rule": rule.name, **settings}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Optimizer":
        """A rule of your own is looked up by its name among the custom objects."""
        own = keras.saving.get_registered_object(config["rule"], custom_objects)
        config = config | {"rule": own if isinstance(own, Rule) else find(config["rule"])}
        if schedule := config["rule"].schedule(config):
            config["schedule"] = Schedule(**schedule)
        decided = config.pop(_DECIDED, [])
        optimizer = super().from_config(config, custom_objects)
        optimizer._router.decided = list(decided)
        return optimizer

    def _state(self, at: int) -> dict[str, Any]:
        return dict(zip(self._views[at].trace.step.state, self._kept[at], strict=True))

    def _tensor(self, at: int) -> Tensor:
        state = {name: _value(variable) for name, variable in self._state(at).items()}
        return Tensor(self._views[at], _value(self._trainable_variables[at]), None, state, not self._undecayed[at])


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


def _path(variable: Any) -> str:
    return getattr(variable, "path", variable.name)  # a tf.Variable has only a name


def _value(variable: Any) -> Any:
    return _cast(variable, variable.dtype)


def _cast(value: Any, dtype: Any) -> Any:
    return ops.cast(ops.convert_to_tensor(value, dtype if isinstance(value, float) else None, sparse=False), dtype)


@cache
def _library() -> Library:
    if keras.backend.backend() != "jax":
        return Library(ops, _cast, ops.cond, ops.matmul)
    from schuss.compiler.arrays.jax import JAX

    return replace(JAX, cast=_cast)
