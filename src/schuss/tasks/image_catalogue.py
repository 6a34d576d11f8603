"""The built-in image tasks: each data set with the models of the thesis's chapters 6 to 8."""

from dataclasses import dataclass

from schuss.engines.networks import Dense

BATCH_SIZE = 128


@dataclass(frozen=True)
class ImageTask:
    images: str
    model: Dense | str
    """A dense network, or the name of a function in `image_networks`."""


_LINEAR = Dense(())
_FOR_28_PIXELS: dict[str, Dense | str] = {
    "linear": _LINEAR,  # experiment F
    "mlp": Dense((100,)),  # H
    "mlp-bn": Dense((100,), batch_norms=1),  # I
    "cnn": "mnist_cnn",  # N
}
_FOR_32_PIXELS: dict[str, Dense | str] = {
    "linear": _LINEAR,  # G
    "mlp": Dense((200,)),  # J
    "mlp-bn": Dense((200,), batch_norms=1),  # K
    "mlp3": Dense((500, 200, 50)),  # L
    "mlp3-bn": Dense((500, 200, 50), batch_norms=2),  # M
    "cnn": "cifar10_cnn",  # O
    "cnn-bn": "cifar10_cnn_bn",  # P
}
_MODELS = {"mnist": _FOR_28_PIXELS, "fashion-mnist": _FOR_28_PIXELS, "cifar10": _FOR_32_PIXELS}

IMAGE_TASKS = {
    f"{images}{suffix}": ImageTask(images, model)
    for images, models in _MODELS.items()
    for suffix, model in (("", models["mlp"]), *((f"-{name}", model) for name, model in models.items()))
}
"""A data set's bare name stands for its MLP, which needs no PyTorch."""
