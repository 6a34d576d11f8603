"""Averaged weights under Lightning."""

from collections.abc import Iterable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from schuss.errors import MissingExtra

# Lightning comes under two names, and each one's trainer refuses the other's callbacks.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.partition(".")[0])]
if not _PACKAGES:
    raise MissingExtra("schuss.lightning needs Lightning; run: pip install lightning")

from schuss.switching import Switch  # noqa: E402


class AveragedWeights(*(import_module(name).Callback for name in _PACKAGES)):  # type: ignore[misc]
    """Makes `fit` validate, save and end with the evaluation weights, and resume from the training weights.

    It does nothing for an optimizer that has one set of weights.

    Args:
        batches: For a model with batch norm, some training batches for its `forward`, as in `optimizer.evaluation`.
    """

    def __init__(self, batches: Iterable[Any] | None = None) -> None:
        self._switch = Switch(batches)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._switch.attach(pl_module, trainer.optimizers)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._switch.train()
        self._switch.attach(pl_module, trainer.optimizers)  # a callback may have built new optimizers

    def on_train_batch_start(self, *_: Any) -> None:
        self._switch.train()

    def on_train_batch_end(self, *_: Any) -> None:
        self._switch.eval_if_saved()  # `on_save_checkpoint` is not called when only the weights are saved

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn == "fit":  # `validate` scores the weights that it is given
            self._switch.eval()

    def on_train_epoch_end(self, *_: Any) -> None:
        self._switch.eval()

    def on_train_end(self, *_: Any) -> None:
        self._switch.eval()

    def on_exception(self, trainer: Any, *_: Any) -> None:
        if trainer.state.fn == "fit":
            self._switch.eval()
