"""The time of a whole `optimizer.step()` on the CPU, beside the fastest peers. See also gpt_steps.py.

    python benchmarks/steps.py [MODEL ...] [first-step] [RULE ...] [--avx2]

The first run waits many minutes for HeavyBall and torch.compile, which then keep their kernels.
`--avx2` limits the machine code of Schuss and of all peers to AVX2.
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

from targets import Targets, seconds

# Each library reads its variable when it is loaded, so these come before the imports.
if "--avx2" in sys.argv:
    sys.argv.remove("--avx2")
    os.environ.update(
        NUMBA_CPU_NAME="haswell",
        NUMBA_CPU_FEATURES="+avx,+avx2,+fma,+f16c",
        ATEN_CPU_CAPABILITY="avx2",
        TORCHINDUCTOR_CPP_MARCH="haswell",  # or else Inductor's C++ compiler gets -march=native
        MKL_ENABLE_INSTRUCTIONS="AVX2",
        ONEDNN_MAX_CPU_ISA="AVX2",
        OPENBLAS_CORETYPE="Haswell",
    )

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
ON_GPTS = ("soap", "kl-soap", "shampoo", "normuon", "prodigy", "mars", "adafactor", "lamb", "radam")
"""The rules that gpt_steps.py times. Here they are timed only when named."""


def stepper(make, shapes):
    """A function that times one step. Every step has other gradients, of full rank, which are made outside the time."""
    generator, draws = torch.Generator().manual_seed(0), random.Random(0)
    weights = [torch.nn.Parameter(torch.randn(shape, generator=generator) / 10) for shape in shapes]
    gradients = [torch.empty(shape) for shape in shapes]
    longest = max(weight.numel() for weight in weights)
    noise = torch.randn(3 * longest, generator=generator) / 10
    optimizer = make(weights)
    getattr(optimizer, "train", lambda: None)()

    def step():
        for weight, gradient in zip(weights, gradients, strict=True):  # some peers overwrite or drop the gradient
            fresh = noise.narrow(0, draws.randrange(2 * longest), gradient.numel())
            weight.grad = gradient.copy_(fresh.view_as(gradient))
        return seconds(optimizer.step)

    return step


def step_times(makers, shapes, warm_up=3, period=1, spell=0.05):
    """Each optimizer's mean step in its fastest period of steps.

    They take three turns of at least `spell` seconds. One whose periods have taken 10 s gets no more turns.
    """
    torch.compiler.reset()
    steppers = {name: stepper(make, shapes) for name, make in makers.items()}
    for step in steppers.values():
        for _ in range(warm_up):
            step()
    periods = {name: [] for name in makers}
    for _ in range(3):
        for name, step in steppers.items():
            until = time.perf_counter() + spell
            while time.perf_counter() < until and sum(periods[name]) < 10:
                periods[name].append(sum(step() for _ in range(period)))
    return {name: min(times) / period for name, times in periods.items()}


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
        if model == "25-million" and name in ("lp-adam", "lada-adam", "exp-adam"):
            target = 1.5 if name == "lp-adam" and torch.backends.cpu.get_cpu_capability() == "AVX512" else 2.5
            targets.at_most(f"{line}, of fused Adam's time", ours / times["torch fused Adam"], target)


FIRST_STEPS = """
import time, torch, {module}
weights = [torch.randn(shape, requires_grad=True) for shape in {shapes}]
{setup}
print("ready", flush=True)
started = time.perf_counter()
optimizer = {module}.{call}
for _ in range({steps}):
    for weight in weights: weight.grad = torch.randn_like(weight)
    optimizer.step()
print(time.perf_counter() - started, flush=True)
"""


def first_steps(module, call, shapes, steps, limit=None):
    """Their seconds in a new process, with nothing cached, or None if they take longer than `limit`."""
    # Inductor fails on HeavyBall's KL-SOAP and KL-Shampoo if it fuses loops into products.
    setup = "import torch._inductor.config as c; c.epilogue_fusion = False" * call.startswith("KL")
    code = FIRST_STEPS.format(module=module, call=call, shapes=shapes, steps=steps, setup=setup)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "XDG_CACHE_HOME", "TMPDIR"), cache)
        line = [sys.executable, "-c", code]
        with subprocess.Popen(line, env=os.environ | caches, stdout=subprocess.PIPE, start_new_session=True) as process:
            process.stdout.readline()
            try:
                process.wait(limit)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # with the compilers that it has started
                printed = process.stdout.read()
                return float(printed) if printed else None
            return float(process.stdout.read())


def compare_first_steps(our_call, their_call, shapes, targets, steps=1):
    """HeavyBall is stopped once it has taken 12 times as long, which leaves a bound."""
    ours = first_steps("schuss.optim", our_call, shapes, steps)
    theirs = first_steps("heavyball", their_call, shapes, steps, limit=12 * ours)
    taken = f"{theirs:.1f} s" if theirs else f"more than {12 * ours:.1f} s (so a bound)"
    what = f"the first step of {our_call}, {ours:.2f} s, of HeavyBall's {their_call}, {taken}"
    targets.at_most(what, ours / (theirs or 12 * ours), 0.1)


def main(words):
    warnings.simplefilter("ignore")
    targets = Targets()
    names = [word for word in words if word in CATALOGUE] or [name for name in CATALOGUE if name not in ON_GPTS]
    for part in [word for word in words if word not in CATALOGUE] or [*MODELS, "first-step"]:
        if part == "first-step":
            compare_first_steps("AdamW(weights)", "AdamW(weights)", MODELS["12-tensors"], targets)
        else:
            compare(part, names, targets)
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
