"""The shapes of the weights on which optimizers' steps are timed."""

from itertools import pairwise


def dense(*widths):
    return [shape for a, b in pairwise(widths) for shape in ((b, a), (b,))]


def resnet18():
    shapes, width = [(64, 3, 7, 7), (64,), (64,)], 64
    for wider in (64, 64, 128, 128, 256, 256, 512, 512):
        kernels = [(wider, width, 3, 3), (wider, wider, 3, 3)] + [(wider, width, 1, 1)] * (wider != width)
        shapes, width = shapes + [shape for kernel in kernels for shape in (kernel, (wider,), (wider,))], wider
    return shapes + dense(512, 1000)


MODELS = {
    "12-tensors": dense(7, 16, 16, 16, 16, 16, 1),
    "80-thousand": dense(784, 100, 10),
    "1.6-million": dense(3072, 512, 10),
    "25-million": dense(*[2048] * 7),
    "resnet-18": resnet18(),
    "transformer": [(8000, 256), *(dense(256, 768) + dense(256, 256) + dense(256, 1024, 256) + [(256,)] * 4) * 4],
}


def gpt(width, layers):
    """A GPT on bytes, whose head is its embedding."""
    block = dense(width, 3 * width) + dense(width, width) + dense(width, 4 * width, width) + [(width,)] * 4
    return [(256, width), (64, width), *block * layers, (width,), (width,)]


GPTS = {"gpt-120k": gpt(64, 2), "gpt-1m": gpt(192, 2), "gpt-25m": gpt(384, 14)}
