"""On a CUDA GPU: an optimizer's step beside PyTorch's, and a comparison's runs beside a plain loop.

    python benchmarks/gpu.py [steps] [matrices] [runs]

Times are by the clock, from the first call until the GPU has finished the last. Without a GPU it skips.
"""

from functools import partial

from models import MODELS, data
from shapes import GPTS
from shapes import MODELS as SHAPES
from targets import Skipped, fastest, run_parts

# isort: split
import torch
from torch.nn.functional import cross_entropy

import schuss
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.study.executors import devices_for
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

FUSED_ADAM = ("fused Adam", partial(torch.optim.Adam, fused=True))
PEERS = {
    "adam": FUSED_ADAM,
    "nadam": ("foreach NAdam", partial(torch.optim.NAdam, foreach=True)),
    **dict.fromkeys(("lp-adam", "lada-adam", "exp-adam"), FUSED_ADAM),
    "muon": ("PyTorch's Muon", getattr(torch.optim, "Muon", None)),
}
STEPS, EPOCHS = 30, 8
# runs, and the target
RUNS = {"cnn": (64, 15), "mlp": (64, 15), "transformer": (4, 1), "lstm": (1, 1)}


def stepping(make, shapes, draws=1):
    weights = [torch.randn(shape, device="cuda").div_(10).requires_grad_() for shape in shapes]
    gradients = [[torch.randn_like(weight) / 10 for weight in weights] for _ in range(draws)]
    optimizer = make(weights)

    def give(step):
        for weight, gradient in zip(weights, gradients[step % draws], strict=True):
            weight.grad = gradient

    give(0)

    def work():
        for step in range(STEPS):
            if draws > 1:
                give(step)
            optimizer.step()
        torch.cuda.synchronize()

    return work


def steps(targets):
    for model, shapes in (SHAPES | {"2,000 tensors": [(16,), (16, 16)] * 1000}).items():
        for name, (peer, make) in PEERS.items():
            if name == "muon" and (len(shapes) > 1000 or not make):
                continue
            own = [(s[0], torch.Size(s[1:]).numel()) for s in shapes if len(s) > 1] if name == "muon" else shapes
            times = fastest({"ours": stepping(partial(schuss.optim.create, name), own), peer: stepping(make, own)}, 3)
            line, ratio = f"{model}, {name}: {times['ours'] / STEPS * 1e6:,.0f} µs", times[peer] / times["ours"]
            # The thesis's variants do more than Adam, and may take half as long again.
            targets.at_least(f"{line}, against {peer}", ratio, {"nadam": 2}.get(name, 0.67 if "-" in name else 1))


def matrices(targets):
    """Rules with matrix products, on GPTs. Each step has other gradients, and 30 steps renew SOAP's basis 3 times."""
    import pytorch_optimizer

    soap = {"precondition_frequency": 10, "weight_decay": 0.0}
    rules = {
        "muon": ({}, "PyTorch's Muon", torch.optim.Muon),
        "soap": (
            soap | {"max_precond_dim": 2048},
            "pytorch-optimizer",
            partial(pytorch_optimizer.SOAP, **soap, max_precondition_dim=2048),
        ),
    }
    for model, shapes in GPTS.items():
        for name, (settings, peer, make) in rules.items():
            own = [shape for shape in shapes if len(shape) > 1 or name != "muon"]
            ours = partial(schuss.optim.create, name, **settings)
            times = fastest({"ours": stepping(ours, own, 4), peer: stepping(make, own, 4)}, 1)
            line = f"{model}, {name}: {times['ours'] / STEPS * 1e6:,.0f} µs, against {peer}"
            targets.at_least(line, times[peer] / times["ours"], 2)


def plain_run(name, x, y):
    make, _, batch_size, count, *_ = MODELS[name]
    model = make().cuda()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(y), device="cuda").split(batch_size)[:count]:
            optimizer.zero_grad()
            cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    torch.cuda.synchronize()


def runs(targets):
    """The plain loop has its data on the GPU and never validates. Schuss's time includes setting up and validating."""
    for name, (count, target) in RUNS.items():
        (make, _, batch_size, epoch, *_), (x, y) = MODELS[name], data(name)
        workload = workload_for(schuss.Task(make, cross_entropy, (x, y), test=(x[:8], y[:8])), device="cuda")
        training, taken = Training(EPOCHS, batch_size), []
        every = [Run(find("adam"), (("lr", 1e-3 + 1e-5 * i),), 0, 0, False, training) for i in range(count)]

        def ours(workload=workload, every=every, taken=taken):
            groups = workload.groups(every, devices_for(workload, "cuda")[1])
            outcomes = [outcome for group in groups for outcome in workload.train(group, "cuda")]
            assert not any(outcome.diverged for outcome in outcomes)
            taken[:] = [outcome.steps for outcome in outcomes]

        times = fastest({"ours": ours, "plain": partial(plain_run, name, x.cuda(), y.cuda())}, 2)
        own, plain = times["ours"] / sum(taken), times["plain"] / (EPOCHS * epoch)
        line = f"{name}, {count} runs: {own * 1e6:,.1f} µs a step, against a plain loop's {plain * 1e6:,.0f}"
        targets.at_least(line, plain / own, target)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        raise Skipped("there is no CUDA GPU")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    run_parts(steps, matrices, runs)
