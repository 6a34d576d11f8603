"""The time of a whole `optimizer.step()` on the CPU, for every rule, beside its fastest peers.

    python benchmarks/steps.py [MODEL ...] [first-step] [RULE ...]

The first run waits many minutes for HeavyBall and torch.compile, which then keep their kernels.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

from targets import Targets, seconds

# isort: split
import heavyball
import pytorch_optimizer
import torch
from shapes import MODELS

import schuss
from schuss.rules.catalogue import CATALOGUE


class CompiledAdam:
    """Adam with one of the thesis's histories, written plainly, under torch.compile."""

    def __init__(self, history, weights):
        self.weights, self.t = weights, torch.zeros(())
        self.state = [[torch.full_like(w, start) for start in (0, 0, 0, 1e-8)] for w in weights]

        def update(weights, gradients, state, t, p):
            for w, g, (m, v, average, largest) in zip(weights, gradients, state, strict=True):
                m.lerp_(g, 0.1)
                if history == "exp":  # v holds the logarithm: as printed, the rule fails in float32
                    lead = g.abs() - v
                    v.add_((0.001 * lead.clamp(max=40).expm1()).log1p() + (lead - 40).relu())
                    size = (v.clamp(max=40).expm1() / (1 - 0.999**t) + 1e-8).log1p() + (v - 40).relu()
                else:
                    norm = p if history == "lp" else p - average.lerp_(g.abs(), 0.1) / largest.clamp_(min=g.abs())
                    size = (v.lerp_(g.abs() ** norm, 0.001) / (1 - 0.999**t)) ** (1 / norm) + 1e-8
                w.sub_(1e-3 / (1 - 0.9**t) * m / size)

        self.update, self.p = torch.compile(update, dynamic=False, fullgraph=True), torch.tensor(3.0)

    @torch.no_grad()
    def step(self):
        self.update(self.weights, [w.grad for w in self.weights], self.state, self.t.add_(1), self.p)


def of_torch(name):
    return {f"torch{' foreach' * each}": partial(getattr(torch.optim, name), foreach=each) for each in (False, True)}


def others(in_heavyball=None, in_pytorch_optimizer=None):
    found = {"HeavyBall": getattr(heavyball, in_heavyball or "-", None)}
    found["pytorch-optimizer"] = getattr(pytorch_optimizer, in_pytorch_optimizer) if in_pytorch_optimizer else None
    assert bool(found["HeavyBall"]) == bool(in_heavyball)
    return {name: make for name, make in found.items() if make}


FUSED_ADAM = {"torch fused Adam": partial(torch.optim.Adam, fused=True)}
PEERS = {
    "adam": FUSED_ADAM,
    "adamw": FUSED_ADAM,
    "adadelta": of_torch("Adadelta") | others(None, "AdaDelta"),
    "rmsprop": of_torch("RMSprop") | others("RMSprop", "RMSprop"),
    "nadam": of_torch("NAdam") | others("NAdam", "NAdam"),
    "adamax": of_torch("Adamax") | others(None, "AdaMax"),
    "lion": others(None, "Lion"),
    "ademamix": others("AdEMAMix", "AdEMAMix"),
    "schedule-free": others("SFAdamW", "ScheduleFreeAdamW"),
    "muon": {
        "torch": torch.optim.Muon,
        "HeavyBall": heavyball.Muon,
        "pytorch-optimizer": lambda weights: pytorch_optimizer.Muon([{"params": weights, "use_muon": True}]),
    },
    **{f"{history}-adam": {"torch.compile": partial(CompiledAdam, history)} for history in ("lp", "lada", "exp")},
}


def step_times(makers, shapes):
    """The fastest step of each optimizer. They take turns, and get fresh gradients outside the timed part."""
    torch.compiler.reset()
    values = [torch.randn(shape) / 10 for shape in shapes]
    gradients = [value.clone() for value in values]

    def stepper(make):
        weights = [value.clone().requires_grad_() for value in values]
        optimizer = make(weights)
        getattr(optimizer, "train", lambda: None)()

        def step():
            for weight, gradient, value in zip(weights, gradients, values, strict=True):
                weight.grad = gradient.copy_(value)  # some peers overwrite or drop the gradient
            return seconds(optimizer.step)

        return step

    steppers = {name: stepper(make) for name, make in makers.items()}
    best = {name: min(step() for _ in range(3)) for name, step in steppers.items()}
    for _ in range(3):
        for name, step in steppers.items():
            until = time.perf_counter() + 0.05
            while time.perf_counter() < until:
                best[name] = min(best[name], step())
    return best


def compare(model, names, targets):
    shapes, is_small = MODELS[model], model in ("12-tensors", "80-thousand")
    for name in names:
        # PyTorch's Muon takes only matrices, so all are timed on the model's matrices alone.
        own = [(s[0], torch.Size(s[1:]).numel()) for s in shapes if len(s) > 1] if name == "muon" else shapes
        peers = PEERS.get(name, {})
        times = step_times({"Schuss": partial(schuss.optim.create, name), **FUSED_ADAM, **peers}, own)
        ours, line = times["Schuss"], f"{model}, {name}: {times['Schuss'] * 1e6:,.0f} µs"
        print(f"       {line}, {ours / times['torch fused Adam']:.2f} of fused Adam's time")
        if peers:
            peer = min(peers, key=times.get)
            target = {"muon": 1, "adam": 1 + is_small, "adamw": 1 + is_small}.get(name, 4 if "compile" in peer else 2)
            targets.at_least(f"{line}, against {peer}", times[peer] / ours, target)
        if (model, name) == ("25-million", "lp-adam"):
            targets.at_most(f"{line}, of fused Adam's time", ours / times["torch fused Adam"], 1.5)


FIRST_STEP = """
import time, torch, {module}
weights = [torch.randn(shape, requires_grad=True) for shape in {shapes}]
for weight in weights: weight.grad = torch.randn_like(weight)
started = time.perf_counter()
{module}.AdamW(weights).step()
print(time.perf_counter() - started)
"""


def first_step(module):
    """In a new process, with nothing cached."""
    with tempfile.TemporaryDirectory() as cache:
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
        code = FIRST_STEP.format(module=module, shapes=MODELS["12-tensors"])
        return float(subprocess.check_output([sys.executable, "-c", code], env=os.environ | caches))


def main(words):
    warnings.simplefilter("ignore")
    targets = Targets()
    names = [word for word in words if word in CATALOGUE] or CATALOGUE
    for part in [word for word in words if word not in CATALOGUE] or [*MODELS, "first-step"]:
        if part == "first-step":
            ours, theirs = first_step("schuss.optim"), first_step("heavyball")
            targets.at_most(f"the first step, {ours:.2f} s, of HeavyBall's {theirs:.1f} s", ours / theirs, 0.1)
        else:
            compare(part, names, targets)
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
