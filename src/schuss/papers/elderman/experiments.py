"""The sixteen experiments: what is trained, how often and for how long."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from schuss.data.surfaces import ROSENBROCK, Surface
from schuss.errors import InputError
from schuss.papers.printed import Printed, printed
from schuss.tasks.convergence import SurfaceWorkload, XorWorkload
from schuss.tasks.image_catalogue import BATCH_SIZE, IMAGE_TASKS
from schuss.tasks.images import image_workload
from schuss.tasks.protocol import Workload
from schuss.tasks.schedules import InverseRoot
from schuss.tasks.xor import Xor


class Length(NamedTuple):
    runs: int
    epochs: int


@dataclass(frozen=True)
class Experiment:
    key: str
    title: str
    table: str
    """The number of its results in the thesis."""
    task: Surface | Xor | str
    """A text names an image task."""
    length: Length
    tuning: Length
    """Of each setting that a search tries."""
    schedule: InverseRoot | None = None

    @property
    def on_images(self) -> bool:
        return isinstance(self.task, str)

    @property
    def ranked_by(self) -> str:
        return "training_loss" if self.on_images else "steps"

    @property
    def published(self) -> Printed:
        return printed("elderman", "images" if self.on_images else "convergence", self.key)

    @property
    def parameters(self) -> Printed:
        return printed("elderman", "parameters", self.key)

    def epochs_for(self, name: str, length: Length) -> int:
        """At its usual length, D gives twice the time to the four that are slowest."""
        slow = self.key == "D" and (name == "sgd" or name.endswith("adadelta"))
        return length.epochs * (2 if slow and length.epochs == self.length.epochs else 1)

    def tuning_for(self, length: Length) -> Length:
        """A shortened experiment shortens its search too."""
        epochs = self.tuning.epochs if length.epochs >= self.length.epochs else min(self.tuning.epochs, length.epochs)
        return Length(min(self.tuning.runs, length.runs), epochs)

    def workload(self, device: str | None) -> Workload:
        if isinstance(self.task, str):
            return image_workload(self.task, IMAGE_TASKS[self.task].model, None, 0, device, True, self.schedule)
        return XorWorkload(self.task) if isinstance(self.task, Xor) else SurfaceWorkload(self.task)


_XOR_TUNING = Length(50, 20_000)
_BY_EPOCH = InverseRoot(-(-60_000 // BATCH_SIZE))

# fmt: off
EXPERIMENTS = {experiment.key: experiment for experiment in (
    Experiment("A", "Rosenbrock's function", "4.1", ROSENBROCK, Length(400, 300_000), Length(50, 300_000)),
    Experiment("B", "XOR, 2 hidden units", "5.1", Xor(2), Length(200, 20_000), _XOR_TUNING),
    Experiment("C", "XOR, 5 hidden units", "5.2", Xor(5), Length(200, 20_000), _XOR_TUNING),
    Experiment("D", "XOR, 2 hidden units, batch norm", "5.3", Xor(2, True), Length(200, 5_000), _XOR_TUNING),
    Experiment("E", "XOR, 5 hidden units, batch norm", "5.4", Xor(5, True), Length(200, 5_000), _XOR_TUNING),
    Experiment("F", "MNIST, logistic regression", "6.1", "mnist-linear", Length(5, 250), Length(5, 15), _BY_EPOCH),
    Experiment("G", "CIFAR-10, logistic regression", "6.2", "cifar10-linear", Length(5, 20), Length(3, 5)),
    Experiment("H", "MNIST, one hidden layer", "7.1", "mnist-mlp", Length(5, 100), Length(5, 40)),
    Experiment("I", "MNIST, one hidden layer, batch norm", "7.2", "mnist-mlp-bn", Length(5, 100), Length(3, 40)),
    Experiment("J", "CIFAR-10, one hidden layer", "7.3", "cifar10-mlp", Length(5, 40), Length(3, 5)),
    Experiment("K", "CIFAR-10, one hidden layer, batch norm", "7.4", "cifar10-mlp-bn", Length(5, 40), Length(3, 5)),
    Experiment("L", "CIFAR-10, three hidden layers", "7.5", "cifar10-mlp3", Length(5, 40), Length(3, 5)),
    Experiment("M", "CIFAR-10, three hidden layers, batch norm", "7.6", "cifar10-mlp3-bn", Length(5, 40), Length(3, 5)),
    Experiment("N", "MNIST, convolutions", "8.1", "mnist-cnn", Length(5, 100), Length(3, 40)),
    Experiment("O", "CIFAR-10, convolutions", "8.2", "cifar10-cnn", Length(5, 40), Length(3, 20)),
    Experiment("P", "CIFAR-10, convolutions, batch norm", "8.3", "cifar10-cnn-bn", Length(5, 40), Length(3, 20)),
)}
# fmt: on


def experiments_for(letters: Iterable[str] | None) -> list[Experiment]:
    """Without letters, all of them."""
    words = [letters] if isinstance(letters, str) else letters or ()
    keys = [key for word in words for key in str(word).replace(",", " ").split()]
    for key in keys:
        if key.upper() not in EXPERIMENTS:
            raise InputError(f'the thesis has no experiment "{key}"; give letters from A to P, such as: A B F')
    return [EXPERIMENTS[key] for key in sorted({key.upper() for key in keys} or EXPERIMENTS)]
