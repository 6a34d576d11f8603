"""Which of a model's weights a matrix rule, such as Muon, treats as hidden matrices."""

import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from torch import Tensor, nn
from torch.nn.utils.parametrize import ParametrizationList

MARK = "use_muon"
"""A parameter group's key for the route of its weights."""

Route = bool | Literal["stacked"]
"""False for what is no hidden matrix. "stacked" for tensors whose first axis counts matrices, such as experts."""

_LOOKED_UP = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)
_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)
_LAYERS = (nn.Linear, nn.Bilinear, nn.RNNBase, nn.RNNCellBase, *_CONVOLUTIONS)
# Only its name tells a bare table, whose rows are added or looked up, from a bare matrix that multiplies.
_TABLE = re.compile(r"emb|pos(?!t)|token|cls|bias|table|latents|queries|prompt|codebook|^w?[pt]e$|^a_log$")
_WIDEST_KERNEL = 7


class _Weight(NamedTuple):
    layer: nn.Module
    path: str
    name: str
    tensor: Tensor
    is_part: bool
    """Whether the layer's weight is made of this and other tensors, as under weight norm."""


def routes(model: nn.Module) -> dict[Tensor, Route]:
    """Each parameter's route. Embeddings, norms, vectors and the output head are not hidden matrices.

    The head is what the model's `get_output_embeddings()` returns, or else the layer of its last matrix.
    """
    weights = list(_weights(model))
    found = {each.tensor: _route(each) for each in weights}
    head = getattr(model, "get_output_embeddings", lambda: None)()
    last = next((each for each in reversed(weights) if _route(each) is True), None)
    excluded = [each.tensor for each in weights if isinstance(each.layer, _LOOKED_UP)]
    if head is not None:
        excluded += head.parameters()
    elif last:
        excluded += [each.tensor for each in weights if each[:3] == last[:3]]
    return found | dict.fromkeys(excluded, False)


def routed_groups(model: nn.Module) -> list[dict[str, Any]]:
    """A parameter group for each route that is taken."""
    found = routes(model)
    groups = [
        {"params": [p for p in model.parameters() if found[p] == its], MARK: its} for its in (True, False, "stacked")
    ]
    return [group for group in groups if group["params"]]


def _weights(model: nn.Module) -> Iterator[_Weight]:
    modules = dict(model.named_modules())
    for path, module in modules.items():
        own = dict(module.named_parameters(recurse=False))
        if isinstance(module, ParametrizationList):  # its path is LAYER.parametrizations.NAME
            *parents, _, name = path.split(".")
            layer = ".".join(parents)
            yield from (_Weight(modules[layer], layer, name, tensor, len(own) > 1) for tensor in own.values())
        else:
            for name, tensor in own.items():
                whole = re.sub(r"_[gv]$", "", name)  # the older weight norm's names
                is_part = {f"{whole}_g", f"{whole}_v"} <= own.keys()
                yield _Weight(module, path, whole if is_part else name, tensor, is_part)


def _route(weight: _Weight) -> Route:
    shape, name = weight.tensor.shape, weight.name.lower()
    if len(shape) < 2 or isinstance(weight.layer, _LOOKED_UP):
        return False
    if isinstance(weight.layer, _LAYERS) and name.startswith("weight"):
        return sum(length > 1 for length in shape) > 1 or not weight.is_part or _is_direction(weight)
    if sum(length > 1 for length in shape) < 2 or ("weight" not in name and (shape[0] == 1 or _TABLE.search(name))):
        return name.endswith("weight") and len(shape) == 2 and not weight.is_part
    is_stack = len(shape) == 3 and (shape[2] > _WIDEST_KERNEL or "expert" in f"{weight.path}{name}".lower())
    return "stacked" if is_stack else True


def _is_direction(weight: _Weight) -> bool:
    """Under weight norm, a layer of one output has a direction that looks like a vector, and a single magnitude."""
    return weight.tensor.shape[0] == 1 and weight.tensor.numel() > 1
