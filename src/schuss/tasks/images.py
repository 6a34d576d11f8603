"""The workloads of the built-in image tasks."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial

import numpy as np

from schuss.data.images.files import load_images
from schuss.data.images.pixels import Pixels
from schuss.engines.networks import Dense
from schuss.errors import require
from schuss.tasks.dense import DenseWorkload, dense_cost, dense_weights
from schuss.tasks.image_catalogue import BATCH_SIZE, IMAGE_TASKS
from schuss.tasks.info import TaskInfo
from schuss.tasks.metrics import metric_for
from schuss.tasks.protocol import REVISION, Comparable
from schuss.tasks.task import Task
from schuss.user_code.fingerprints import Fingerprint

Schedule = Callable[[int, int], float] | None


def asks_for_gpu(device: str | None) -> bool:
    return str(device) not in ("None", "auto", "cpu")


def image_workload(
    name: str,
    model: Dense | str,
    metric: str | None,
    seed: int,
    device: str | None,
    whole: bool = False,
    schedule: Schedule = None,
) -> Comparable:
    """With `whole`, all training images are trained on, and the curves' validation figures are the test set's."""
    scoring = metric_for("multiclass", metric)
    if isinstance(model, str) or asks_for_gpu(device):
        return _pytorch_workload(name, model, scoring.name, seed, whole, schedule)
    images = load_images(IMAGE_TASKS[name].images)
    encode_split = partial(images.encode, seed, whole=whole)
    data, protocol = encode_split(0), (whole, schedule) if whole else ()
    info = TaskInfo(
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
        weights=dense_weights(data, model),
    )
    return DenseWorkload(info, dense_cost(data, model, BATCH_SIZE), encode_split, model, seed, schedule)


def _pytorch_workload(
    name: str, model: Dense | str, metric: str, seed: int, whole: bool, schedule: Schedule
) -> Comparable:
    require("torch", name if isinstance(model, str) else f"{name} on a GPU")
    from torch.nn.functional import cross_entropy

    from schuss.engines.pytorch import image_networks
    from schuss.engines.pytorch.dense import image_network
    from schuss.tasks.modules import module_workload

    images = load_images(IMAGE_TASKS[name].images)
    ends = images.values[0].size, len(images.classes)

    def examples(part: slice) -> tuple[Pixels, np.ndarray]:
        values = images.values[part]
        return Pixels(values, np.arange(len(values)), images.scale, images.shift), images.labels[part]

    train, test = examples(slice(images.training_rows)), examples(slice(images.training_rows, None))
    make = getattr(image_networks, model) if isinstance(model, str) else partial(image_network, model, *ends)
    task = Task(make, cross_entropy, train, test, schedule=schedule, validation=test if whole else None)
    workload = module_workload(task, name, metric, seed, batch_size=BATCH_SIZE, split_by=None if whole else "random")
    convolutional = f"the thesis's convolutional network of {workload.sizes.weights:,} weights"
    words = convolutional if isinstance(model, str) else model.describe(*ends)
    workload.info = replace(workload.info, target="class", classes=images.classes, model=words)
    return workload
