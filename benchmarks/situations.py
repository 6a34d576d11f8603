"""The optimizer classes in situations that nothing was tuned to, each beside its fastest peer.

python benchmarks/situations.py [dtypes] [tiny] [groups] [intermittent] [checkpoints] [evaluation] [gradients]
"""

import copy
import random
import warnings
from functools import partial
from statistics import median

from targets import Targets, fastest, run_parts, seconds

# isort: split
import schedulefree
import torch

import schuss
from schuss.rules.catalogue import CATALOGUE

TINY = [(7,), (3, 5), (100,), (1,)] * 1000
ODD = [(513, 100), (513,), (100, 513), (100,), (7, 100), (7,)] * 4
ADAMS = {
    "Schuss": schuss.optim.AdamW,
    "fused AdamW": partial(torch.optim.AdamW, fused=True),
    "foreach AdamW": partial(torch.optim.AdamW, foreach=True),
}


def with_gradients(shapes, dtype=torch.float32):
    weights = [torch.nn.Parameter(torch.randn(shape, dtype=dtype) / 10) for shape in shapes]
    for weight in weights:
        weight.grad = torch.randn_like(weight) / 10
    return weights


def against_peers(targets, what, times, target):
    ours, peer = times.pop("Schuss"), min(times, key=times.get)
    targets.at_least(f"{what}: {ours * 1e3:.3g} ms, against {peer}", times[peer] / ours, target)


def dtypes(targets: Targets):
    """Every rule in every dtype. The limit is its own float32 step, scaled by the bytes that a step moves."""

    def step_and_bytes(name, dtype):
        weights = with_gradients([(n * m,) for n, m in ODD[::2]], dtype)
        optimizer = schuss.optim.create(name, weights)
        optimizer.step()
        kept = [value for state in optimizer.state.values() for value in state.values()]
        return optimizer.step, sum(tensor.nbytes for tensor in (*weights, *weights, *kept))

    others = (torch.float16, torch.bfloat16, torch.float64, torch.complex64, torch.complex128)
    costs = {dtype: {} for dtype in others}
    for name in CATALOGUE:
        steps = {dtype: step_and_bytes(name, dtype) for dtype in (torch.float32, *others)}
        times = {dtype: min(seconds(step) for _ in range(8)) / size for dtype, (step, size) in steps.items()}
        for dtype in others:
            costs[dtype][name] = times[dtype] / times[torch.float32]
    for dtype, cost in costs.items():
        worst = max(cost, key=cost.get)
        what = f"{dtype}, time for each byte, of float32's: median {median(cost.values()):.2f}x, worst {worst}"
        targets.at_most(what, cost[worst], 3)
        makers = {name: make for name, make in ADAMS.items() if not (dtype.is_complex and "fused" in name)}
        steps = {name: make(with_gradients(ODD, dtype)).step for name, make in makers.items()}
        against_peers(targets, f"AdamW in {dtype}", fastest(steps, 30), 1)


def tiny(targets: Targets):
    """Thousands of tiny tensors."""
    what = f"{len(TINY):,} tiny tensors"

    def first_step(make):
        weights = with_gradients(TINY)
        return seconds(lambda: make(weights).step())

    times = {name: min(first_step(make) for _ in range(3)) for name, make in ADAMS.items()}
    against_peers(targets, f"{what}, construction and first step", times, 1)
    optimizers = {name: make(with_gradients(TINY)) for name, make in ADAMS.items()}
    against_peers(targets, f"{what}, a step", fastest({name: each.step for name, each in optimizers.items()}, 10), 2)

    def clear(optimizer):
        for weight in optimizer.param_groups[0]["params"]:
            weight.grad = torch.zeros_like(weight)
        return seconds(optimizer.zero_grad)

    optimizers = {name: make(with_gradients(TINY[:12])) for name, make in ADAMS.items()}
    times = {name: min(clear(each) for _ in range(100)) for name, each in optimizers.items()}
    against_peers(targets, "12 tiny tensors, zero_grad", times, 1)


def groups(targets: Targets):
    """A group for each tensor, as layer-wise decay makes them, under a scheduler that sets the rate and β1."""

    def best_step(make):
        optimizer = make([{"params": [weight]} for weight in with_gradients(TINY[:300])])
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=100)
        return min((seconds(optimizer.step), scheduler.step())[0] for _ in range(20))

    against_peers(targets, "300 groups under OneCycleLR", {name: best_step(make) for name, make in ADAMS.items()}, 2)


def intermittent(targets: Targets):
    """Each step, a random half of the tensors has a gradient, as with experts or dropped layers."""

    def typical_step(make, shapes):
        weights, draw, times = with_gradients(shapes), random.Random(0), []
        optimizer, gradients = make(weights), [weight.grad for weight in weights]
        for _ in range(41):
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient if draw.random() < 0.5 else None
            times.append(seconds(optimizer.step))
        return median(times)

    for what, shapes, target in (("400 tiny tensors", TINY[:400], 2), ("24 of widths 7, 100 and 513", ODD, 1)):
        times = {name: typical_step(make, shapes) for name, make in ADAMS.items()}
        against_peers(targets, f"gradients that come and go, {what}", times, target)


def checkpoints(targets: Targets):
    """Schuss copies the state that it loads, so that two optimizers never share it. The peers are given a copy."""
    for what, shapes in ((f"{len(TINY):,} tiny tensors", TINY), ("8 million weights", [(2000, 2000)] * 2)):
        optimizers = {name: make(with_gradients(shapes)) for name, make in ADAMS.items()}

        def resume(name, optimizer):
            saved = optimizer.state_dict()
            if name != "Schuss":
                state = {key: {k: v.clone() for k, v in each.items()} for key, each in saved["state"].items()}
                saved = {"state": state, "param_groups": copy.deepcopy(saved["param_groups"])}
            optimizer.load_state_dict(saved)
            optimizer.step()

        for optimizer in optimizers.values():
            optimizer.step()
        times = fastest({name: partial(resume, name, each) for name, each in optimizers.items()}, 3)
        against_peers(targets, f"{what}, state_dict, load_state_dict and a step", times, 1)


def evaluation(targets: Targets):
    """The peer converts in place, and so does not restore the weights exactly. Schuss also copies them twice."""
    makers = {"Schuss": schuss.optim.ScheduleFree, "schedulefree": schedulefree.AdamWScheduleFree}
    for what, shapes in (("400 tiny tensors", TINY[:400]), ("8 million weights", [(2000, 2000)] * 2)):

        def switching(make, shapes=shapes):
            optimizer = make(with_gradients(shapes))
            optimizer.train()
            optimizer.step()
            return lambda: (optimizer.eval(), optimizer.train(), optimizer.step())

        times = fastest({name: switching(make) for name, make in makers.items()})
        against_peers(targets, f"Schedule-Free on {what}, eval, train and a step", times, 1)


def gradients(targets: Targets):
    """Gradients that are not laid out like their weights. PyTorch's fused Adam gets those wrong, so it is no peer."""

    def transposed(make):
        weights = with_gradients([(513, 1000)])
        weights[0].grad = torch.randn(1000, 513).T
        return make(weights).step

    steps = {name: transposed(make) for name, make in ADAMS.items() if "fused" not in name}
    against_peers(targets, "a transposed gradient", fastest(steps, 10), 1)

    def sparse(make):
        table = torch.nn.Embedding(200_000, 32, sparse=True)
        table(torch.randint(len(table.weight), (1000,))).square().sum().backward()
        return make(table.parameters()).step

    for name, peer in (("SGD", "SGD"), ("Adagrad", "Adagrad")):
        steps = {"Schuss": sparse(getattr(schuss.optim, name)), peer: sparse(getattr(torch.optim, peer))}
        against_peers(targets, f"{name} on 1,000 of an embedding's 200,000 rows", fastest(steps), 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts(dtypes, tiny, groups, intermittent, checkpoints, evaluation, gradients)
