"""The runners of the built-in image tasks."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from schuss.errors import require
from schuss.study.about import About
from schuss.study.metrics import metric_for
from schuss.study.runners.dense import DenseRunner, dense_cost
from schuss.study.runners.interface import REVISION, Runner
from schuss.tasks.fingerprints import Fingerprint
from schuss.tasks.images.catalogue import BATCH_SIZE, IMAGE_TASKS
from schuss.tasks.images.files import load_images
from schuss.tasks.images.pixels import Pixels
from schuss.tasks.networks import Dense
from schuss.tasks.task import Task

Schedule = Callable[[int, int], float] | None


def asks_for_gpu(device: str | None) -> bool:
    return str(device) not in ("None", "auto", "cpu")


def image_runner(
    name: str,
    model: Dense | str,
    metric: str | None,
    seed: int,
    device: str | None,
    whole: bool = False,
    schedule: Schedule = None,
) -> Runner:
    """With `whole`, all training images are trained on, and the curves' validation figures are the test set's."""
    scoring = metric_for("multiclass", metric)
    if isinstance(model, str) or asks_for_gpu(device):
        return _pytorch_runner(name, model, scoring.name, seed, device, whole, schedule)
    images = load_images(IMAGE_TASKS[name].images)
    encode_split = partial(images.encode, seed, whole=whole)
    data, protocol = encode_split(0), (whole, schedule) if whole else ()
    about = About(
        name=name,
        target="class",
        problem="multiclass",
        rows=len(images.labels),
        classes=images.classes,
        columns={},
        notes=(),
        model=model.describe(data.train.x.shape[1], data.outputs),
        network=None,
        metric=scoring.name,
        metric_words=scoring.words,
        higher_is_better=scoring.higher_is_better,
        fixed_test=True,
        digest=Fingerprint(REVISION, images.digest, asdict(model), scoring.name, seed, *protocol).digest,
    )
    return DenseRunner(about, dense_cost(data, model, BATCH_SIZE), encode_split, model, seed, schedule)


def _pytorch_runner(
    name: str, model: Dense | str, metric: str, seed: int, device: str | None, whole: bool, schedule: Schedule
) -> Runner:
    require("torch", name if isinstance(model, str) else f"{name} on a GPU")
    from torch.nn.functional import cross_entropy

    from schuss.engines.pytorch.dense import image_network
    from schuss.engines.pytorch.devices import choose_device
    from schuss.study.runners.modules import ModuleRunner, plan_for
    from schuss.tasks.images import convolutions

    choose_device(device)  # before any download
    images = load_images(IMAGE_TASKS[name].images)
    ends = images.values[0].size, len(images.classes)

    def examples(part: slice) -> tuple[Pixels, np.ndarray]:
        values = images.values[part]
        return Pixels(values, np.arange(len(values)), images.scale, images.shift), images.labels[part]

    train, test = examples(slice(images.training_rows)), examples(slice(images.training_rows, None))
    make = getattr(convolutions, model) if isinstance(model, str) else partial(image_network, model, *ends)
    plan = plan_for(Task(make, cross_entropy, train, test, schedule=schedule), name, metric, seed, device)
    convolutional = f"the thesis's convolutional network of {plan.sizes.weights:,} weights"
    words = convolutional if isinstance(model, str) else model.describe(*ends)
    about = replace(plan.about, target="class", classes=images.classes, model=words)
    if whole:
        about = replace(about, digest=Fingerprint(about.digest, whole).digest)
    return ModuleRunner(replace(plan, about=about, batch_size=BATCH_SIZE, whole=whole))
