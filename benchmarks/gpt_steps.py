"""The CPU time of a step on the weights of GPTs, for rules with preconditioners or norms, beside their fastest peers.

    python benchmarks/gpt_steps.py [MODEL ...] [first-step] [RULE ...] [recipe] [--avx2] [--compile-peers]

`recipe` is AdamW with clipping and a schedule. The first run waits many minutes for HeavyBall and torch.compile, which
then keep their kernels; `--compile-peers` does only that. HeavyBall chooses its kernels by timing them, so compile
on a quiet machine. `--avx2` limits Schuss and all peers to AVX2.
"""

import sys
import warnings
from functools import partial

from steps import ON_GPTS, compare_first_steps, of_torch, step_times
from targets import Targets

# isort: split
import heavyball
import prodigyopt
import pytorch_optimizer
import torch
from pytorch_optimizer.optimizer.shampoo.utils import LayerWiseGrafting
from shapes import GPTS

import schuss

PERIOD = 10
LONGEST = 2048  # no axis is longer, so every library preconditions both sides of each matrix, and no vector
REFRESHED = ("soap", "kl-soap", "shampoo")
STEPS = 10**6

torch._dynamo.config.recompile_limit = 64  # a compiled peer needs a kernel for each shape


def of_pytorch_optimizer(name, **settings):
    """Its three ways to run a rule."""

    def make(weights, **way):
        layers = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in weights)
        for layer, weight in zip(layers, weights, strict=True):
            layer.weight = weight  # only a layer's matrices get NorMuon
        optimizer = pytorch_optimizer.create_optimizer(layers, name, **settings, **way)
        if name == "klsoap":
            optimizer.param_groups[0]["step"] = PERIOD  # or else it refreshes at each of its first steps
        return optimizer

    return {
        "pytorch-optimizer": partial(make, foreach=False),
        "pytorch-optimizer foreach": partial(make, foreach=True),
        "pytorch-optimizer compiled": partial(make, compile=True, compile_kwargs={"dynamic": False}),
    }


def of_heavyball(make):
    return {"HeavyBall compiled": partial(make, precondition_frequency=PERIOD, max_precond_dim=LONGEST, weight_decay=0)}


def scalable_shampoo(weights, use_svd):
    """With RMSprop, its nearest to grafting from Adam, and with each matrix as one block."""
    return pytorch_optimizer.ScalableShampoo(
        weights,
        preconditioning_compute_steps=PERIOD,
        start_preconditioning_step=1,
        block_size=LONGEST,
        shape_interpretation=False,
        graft_type=LayerWiseGrafting.RMSPROP,
        nesterov=False,
        use_svd=use_svd,
    )


class TorchRecipe:
    """`clip_grad_norm_`, fused AdamW and a scheduler."""

    def __init__(self, weights, foreach):
        self.clip = partial(torch.nn.utils.clip_grad_norm_, weights, 1.0, foreach=foreach)
        self.optimizer = torch.optim.AdamW(weights, fused=True)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(
            self.optimizer, lambda t: min((t + 1) / (0.04 * STEPS), 1.0, (STEPS - t) / (0.7 * STEPS))
        )

    def step(self):
        self.clip()
        self.optimizer.step()
        self.scheduler.step()


LIKE_SOAP = {"precondition_frequency": PERIOD, "max_precondition_dim": LONGEST, "weight_decay": 0.0}
PEERS = {
    "soap": of_heavyball(heavyball.SOAP) | {"pytorch-optimizer": partial(pytorch_optimizer.SOAP, **LIKE_SOAP)},
    "kl-soap": of_heavyball(heavyball.KLSOAP) | of_pytorch_optimizer("klsoap", **LIKE_SOAP),
    "shampoo": {
        "pytorch-optimizer by SVD": partial(scalable_shampoo, use_svd=True),
        "pytorch-optimizer by Newton's method": partial(scalable_shampoo, use_svd=False),
    },
    "normuon": of_pytorch_optimizer("normuon"),
    "prodigy": {"prodigyopt": prodigyopt.Prodigy} | of_pytorch_optimizer("prodigy", lr=1.0),
    "mars": {"HeavyBall compiled": partial(heavyball.AdamW, mars=True)} | of_pytorch_optimizer("mars"),
    "adafactor": of_torch("Adafactor") | of_pytorch_optimizer("adafactor", betas=(None, 0.999)),
    "lamb": of_pytorch_optimizer("lamb"),
    "radam": of_torch("RAdam") | of_pytorch_optimizer("radam"),
    "recipe": {f"torch fused{', foreach norms' * each}": partial(TorchRecipe, foreach=each) for each in (False, True)},
}
OUTRUN = {("kl-soap", "pytorch-optimizer"), ("shampoo", "pytorch-optimizer by Newton's method")}
"""On the largest model's matrices these are slower than the same library's other ways, and would add minutes."""
NEAREST_IN_HEAVYBALL = {"soap": "SOAP", "kl-soap": "KLSOAP", "shampoo": "KLShampoo", "normuon": "Muon"}


def ours(name, weights):
    if name == "recipe":
        return schuss.optim.AdamW(weights, clip=1.0, schedule=schuss.Schedule(steps=STEPS, warmup=0.04, decay=0.7))
    axes = {"max_precond_dim": LONGEST}
    if name == "shampoo":
        axes = {"max_preconditioner_dim": LONGEST, "precondition_1d": False}
    settings = {"precondition_frequency": PERIOD, **axes} if name in REFRESHED else {}
    return schuss.optim.create(name, weights, weight_decay=0.0, **settings)


def target(model, name):
    if name in (*REFRESHED, "normuon"):
        return {"gpt-120k": 2.5, "gpt-1m": 1.5, "gpt-25m": 1.25}[model]
    return 2 if model != "gpt-25m" else 1.2 if name == "recipe" else 1.5  # there, memory is the limit


def times_of(makers, model, name):
    pace = {"warm_up": 6 if name == "radam" else 2, "spell": 0.1}  # RAdam starts as SGD
    if name in REFRESHED:
        pace = {"warm_up": PERIOD + 1, "period": PERIOD, "spell": 0.3}
    try:
        return step_times(makers, GPTS[model], **pace)
    except torch._dynamo.exc.BackendCompilerFailed:  # as on HeavyBall's KL-SOAP with 25 million weights
        print(f"       {model}, {name}: Inductor failed, and now compiles without fusing loops into its products")
    with torch._inductor.config.patch(epilogue_fusion=False):
        return step_times(makers, GPTS[model], **pace)


def compare(model, name, targets):
    peers = {who: make for who, make in PEERS[name].items() if model != "gpt-25m" or (name, who) not in OUTRUN}
    times = times_of({"Schuss": partial(ours, name), **peers}, model, name)
    print(f"       {model}, {name}, ms:", "; ".join(f"{who} {time * 1e3:.4g}" for who, time in times.items()))
    peer = min(peers, key=times.get)
    targets.at_least(f"{model}, {name}, against {peer}", times[peer] / times["Schuss"], target(model, name))


def compile_peers(model, name):
    compiled = {who: make for who, make in PEERS[name].items() if "compiled" in who}
    times_of(compiled, model, name)
    print(f"{model}, {name}: {', '.join(compiled) or 'nothing to compile'}", flush=True)


def main(words):
    warnings.simplefilter("ignore")
    all_names, all_parts = [*ON_GPTS, "recipe"], [*GPTS, "first-step"]
    for word in set(words) - {*all_names, *all_parts, "--compile-peers"}:
        raise SystemExit(f'no part "{word}"; choose from {", ".join(all_parts + all_names)}')
    names = [word for word in words if word in all_names] or all_names
    parts = [word for word in words if word in all_parts] or all_parts
    targets = Targets()
    print(f"PyTorch uses {torch.backends.cpu.get_cpu_capability()}")
    for model in (part for part in parts if part in GPTS):
        for name in names:
            if "--compile-peers" in words:
                compile_peers(model, name)
            else:
                compare(model, name, targets)
    if "first-step" in parts and "--compile-peers" not in words:
        for name in (name for name in names if name in NEAREST_IN_HEAVYBALL):
            calls = f"create({name!r}, weights)", f"{NEAREST_IN_HEAVYBALL[name]}(weights)"
            compare_first_steps(*calls, GPTS["gpt-120k"], targets, steps=2)  # SOAP's first only finds its basis
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
