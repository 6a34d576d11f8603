"""One of two processes that train every rule with DDP and with FSDP2, and compare with training alone."""

import copy
import sys
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import schuss
from schuss.rules.catalogue import CATALOGUE

rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
torch.set_num_threads(1)
torch.manual_seed(0)
rows = torch.randn(4, 16, 4).double()
start = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 5), nn.Tanh(), nn.Linear(5, 3)).double()
MODIFIED = {"clip": 0.01, "cautious": True, "ema_decay": 0.5}

for name, settings in [*((name, {}) for name in CATALOGUE), ("adamw", MODIFIED), ("soap", MODIFIED)]:
    settings = (
        settings | {"precondition_frequency": 2} if "precondition_frequency" in CATALOGUE[name].settings else settings
    )
    alone, parallel = copy.deepcopy(start), nn.parallel.DistributedDataParallel(copy.deepcopy(start))
    sharded = copy.deepcopy(start)
    fully_shard(sharded, mesh=mesh)
    models = (alone, parallel, sharded)
    optimizers = [schuss.optim.create(name, model, lr=0.01, **settings) for model in models]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for batch in rows:
            for model, optimizer in zip(models, optimizers, strict=True):
                model(batch if model is alone else batch[rank::2]).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            if batch.equal(rows[1]):
                saved = get_optimizer_state_dict(sharded, optimizers[2])
                optimizers[2] = schuss.optim.create(name, sharded)
                set_optimizer_state_dict(sharded, optimizers[2], saved)
    gathers = any("gathers sharded tensors" in str(each.message) for each in caught)
    assert gathers == (name in ("muon", "normuon", "soap", "kl-soap", "shampoo", "adafactor")), name
    for optimizer in optimizers:
        optimizer.eval()
    assert set(optimizers[2].backends.values()) == {"plain"}
    moved = (alone[0].weight - start[0].weight).abs().max().item()
    assert moved > 0
    for weights in (list(parallel.parameters()), [shard.full_tensor() for shard in sharded.parameters()]):
        close = {"rtol": 0, "atol": min(1e-10, 1e-4 * moved), "msg": lambda text, name=name: f"{name}: {text}"}
        torch.testing.assert_close(weights, list(alone.parameters()), **close)

print(len(CATALOGUE), "agree")
dist.destroy_process_group()
