"""One of two processes that train every rule with DDP and with sharded weights, and compare with training alone."""

import copy
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import schuss
from schuss.rules.catalogue import CATALOGUE

rank = int(sys.argv[1])
dist.init_process_group("gloo", f"file://{sys.argv[2]}", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
torch.set_num_threads(1)
torch.manual_seed(0)
rows, start = torch.randn(8, 4).double(), nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()

for name in CATALOGUE:
    alone, parallel = copy.deepcopy(start), nn.parallel.DistributedDataParallel(copy.deepcopy(start))
    sharded = [nn.Parameter(distribute_tensor(w.detach().clone(), mesh, [Shard(0)])) for w in start.parameters()]
    optimizers = [
        schuss.optim.create(name, each, lr=0.01) for each in (alone.parameters(), parallel.parameters(), sharded)
    ]
    for _ in range(3):
        alone(rows).square().mean().backward()
        parallel(rows[rank::2]).square().mean().backward()
        for shard, weight in zip(sharded, alone.parameters(), strict=True):
            shard.grad = distribute_tensor(weight.grad.clone(), mesh, [Shard(0)])
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for optimizer in optimizers:
        optimizer.eval()
    assert set(optimizers[2].backends.values()) == {"plain"}
    assert not alone[0].weight.equal(start[0].weight)
    for weights in (list(parallel.parameters()), [shard.full_tensor() for shard in sharded]):
        torch.testing.assert_close(weights, list(alone.parameters()), rtol=0, atol=1e-10, msg=name)

print(len(CATALOGUE), "agree")
dist.destroy_process_group()
