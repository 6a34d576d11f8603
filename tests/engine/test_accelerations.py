"""The accelerated layers against PyTorch's own, in float64."""

import copy

import pytest
import torch
from torch import nn

from schuss.engines.pytorch.convolutions import accelerate
from schuss.engines.pytorch.dropout import accelerate_dropout


@pytest.mark.parametrize("rows", [1, 7, 130])
@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv2d(3, 6, 5), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 2)],
        lambda: [nn.Conv2d(3, 7, (2, 3), padding=(2, 1), bias=False), nn.BatchNorm2d(7), nn.MaxPool2d(3, 2, 1)],
        lambda: [nn.Conv2d(3, 1, 1), nn.Conv2d(1, 20, 3), nn.Conv2d(20, 4, 3), nn.Conv2d(4, 4, 2, stride=2)],
    ],
)
def test_outputs_gradients_and_statistics_are_pytorch_s(layers, rows):
    torch.manual_seed(0)
    fast, x = nn.Sequential(*layers()), torch.randn(rows, 3, 12, 9)
    plain, results = copy.deepcopy(fast).double(), []
    accelerate(fast)
    for model, inputs in ((fast, x.clone().requires_grad_()), (plain, x.double().requires_grad_())):
        outputs = model(inputs)
        outputs.sin().sum().backward()
        results.append([outputs, inputs.grad, *(p.grad for p in model.parameters()), *model.buffers()])
    for found, expected in zip(*results, strict=True):
        torch.testing.assert_close(found.double(), expected.double(), rtol=0, atol=1e-4 * expected.abs().max().item())


def test_faster_dropout_keeps_its_share_and_follows_the_seed():
    layer, x = nn.Dropout(0.25), torch.ones(300, 400).T.requires_grad_()
    accelerate_dropout(layer)
    torch.manual_seed(0)
    first, second = layer(x), layer(x)
    first.sum().backward()
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert [y.mean().item() for y in (first, first * second, first[1:] * first[:-1])] == pytest.approx(
        [1] * 3, abs=0.01
    )
    torch.manual_seed(0)
    assert torch.equal(layer(x), x.grad)
    assert torch.equal(layer.eval()(x), x)
