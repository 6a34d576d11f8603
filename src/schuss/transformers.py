"""Averaged weights under the Hugging Face Trainer."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

from schuss.errors import MissingExtra

if not find_spec("transformers"):
    raise MissingExtra('schuss.transformers needs transformers; run: pip install "transformers[torch]"')

from transformers import TrainerCallback

from schuss.switching import Switch


class AveragedWeights(TrainerCallback):
    """Makes `train` evaluate, save and end with the evaluation weights, and resume from the training weights.

    It does nothing for an optimizer that has one set of weights.

    Args:
        batches: For a model with batch norm, some training batches, as in `optimizer.evaluation`.
    """

    def __init__(self, batches: Iterable[Any] | None = None) -> None:
        self._switch = Switch(batches)

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._switch.attach(given["model"], [given["optimizer"]])

    def on_step_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._switch.train()

    def on_step_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if control.should_evaluate or control.should_save:
            self._switch.eval()
        else:
            self._switch.eval_if_saved()  # a later callback may still ask for a checkpoint

    def on_epoch_end(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        self._switch.eval()  # `on_train_end` would be too late: it would overwrite the best model, once that is loaded
