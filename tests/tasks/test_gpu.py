"""What a GPU does in its own way, against the CPU's way."""

import copy
import random

import numpy as np
import pytest
import torch
from gpus import Tape, needs_gpu, replay_on_the_cpu
from torch import nn
from torch.nn import functional

import schuss
from schuss import Task
from schuss.engines.pytorch import updates
from schuss.engines.pytorch.devices import isolated
from schuss.engines.pytorch.graphs import can_replay
from schuss.engines.pytorch.objective import ModelSpec, Objective
from schuss.engines.pytorch.stack import Stack
from schuss.engines.training import Training
from schuss.rules.catalogue import CATALOGUE, find
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(200, 6, generator=GENERATOR)
Y = (X[:, :3] + 0.3 * torch.randn(200, 3, generator=GENERATOR)).argmax(1)
TOKENS = torch.randint(9, (200, 5), generator=GENERATOR)
IMAGES = torch.randn(200, 2, 12, 12, generator=GENERATOR)
TRAINING = Training(epochs=8, batch_size=16, patience=2)


def mlp(*middle):
    return nn.Sequential(nn.Linear(6, 12), *middle, nn.Tanh(), nn.Linear(12, 3))


def cnn():
    first = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.AvgPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(4, 5, 3, padding=1), nn.Tanh(), nn.Flatten(), nn.Linear(125, 3))


class Reader(nn.Module):
    def __init__(self, recurrent=True):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 8), nn.Linear(8, 3)
        attention = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
        self.body = nn.LSTM(8, 8, batch_first=True) if recurrent else attention

    def forward(self, tokens):
        states = self.body(self.embedding(tokens))
        return self.head((states[0] if isinstance(states, tuple) else states).mean(1))


def run_of(rule, lr):
    return Run(find(rule), (("lr", lr),), 1, 5, True, TRAINING)


def attempt(workload, runs, device):
    """Without the fallback on smaller stacks, which would hide a broken one."""
    with isolated(0, torch.device(device), workload.settings):
        return workload.attempt(runs, torch.device(device))


def weights_after_steps(entries, device="cpu"):
    """Midway, half of the runs are dropped."""
    torch.manual_seed(0)
    stack = Stack(Objective(ModelSpec(mlp, functional.cross_entropy), torch.device(device)), entries)
    for step in range(4):
        stack.step((X.to(device), Y.to(device)), 1 / (1 + step), False, False)
        if step == 1:
            stack.keep(np.arange(1, len(entries), 2))
    with stack.evaluation(()):
        return [{name: each.cpu() for name, each in stack.checkpoint(at).items()} for at in range(stack.size)]


def test_each_run_of_a_stack_is_clipped_as_its_own_optimizer_would():
    entries = [(find("momentum"), {"lr": 0.1, "clip": clip}) for clip in (0.5, 0.01, 0.5, None, 0.5, 0.1)]
    for found, (_, settings) in zip(weights_after_steps(entries), entries[1::2], strict=True):
        torch.manual_seed(0)
        optimizer = torch.optim.SGD((model := mlp()).parameters(), momentum=0.9)
        for step in range(4):
            optimizer.zero_grad()
            functional.cross_entropy(model(X), Y).backward()
            nn.utils.clip_grad_norm_(model.parameters(), settings["clip"] or torch.inf)
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimizer.step()
        torch.testing.assert_close(list(found.values()), list(model.parameters()))


def test_tensor_code_in_a_stack_follows_the_kernels(monkeypatch):
    # A repeated batch is diagonal in SOAP's first basis, and the usual eps would magnify the rounding beside that.
    entries = [
        (find(name), {"lr": lr} | {"eps": 1e-3} if "soap" in name else {"lr": lr})
        for name in CATALOGUE
        for lr in (1e-3, 1e-2)
    ]
    expected = weights_after_steps(entries)
    monkeypatch.setattr(updates, "kernels_for", lambda device: "plain")
    torch.testing.assert_close(weights_after_steps(entries), expected, rtol=1e-4, atol=1e-5)


@needs_gpu
@pytest.mark.parametrize(("make", "x"), [(mlp, X), (cnn, IMAGES), (Reader, TOKENS), (lambda: Reader(False), TOKENS)])
def test_runs_on_a_gpu_follow_those_on_the_cpu(make, x, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    task = Task(make, functional.cross_entropy, (x, Y), schedule=lambda step, steps: 1 - step / steps)
    rules = ("nesterov", "lp-adam", "muon", *("adamw-ema", "schedule-free") * (make is not cnn))
    runs = [run_of("sgd", 1e30), *(run_of(rule, lr) for rule in rules for lr in (0.003, 0.03))]
    workload = workload_for(task)
    assert workload.replays(workload.spec, torch.device("cuda"))
    assert workload.can_stack("cuda") or make not in (mlp, cnn)
    for group in [runs] * workload.can_stack("cuda") + [[run] for run in runs]:
        for run, found in zip(group, attempt(workload, group, "cuda"), strict=True):
            assert found.error is None
            if run.rule.name != "sgd":
                expected, tolerance = workload.train([run])[0], 0.03 if run.rule.matrices else 5e-3
                both = min(len(found.curves.steps), len(expected.curves.steps))
                for curve in ("training_loss", "validation_loss"):
                    values = (getattr(each.curves, curve)[:both] for each in (found, expected))
                    np.testing.assert_allclose(*values, rtol=tolerance)
                assert found.test_score == pytest.approx(expected.test_score, rel=4 * tolerance)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
@pytest.mark.parametrize(
    ("rules", "middle"),
    [
        (["adam"], nn.BatchNorm1d(12)),
        (["schedule-free"], nn.BatchNorm1d(12)),
        (["nadam", "momentum"], nn.BatchNorm1d(12)),
        (["adamw-ema", "muon", "lp-adam"], nn.Linear(12, 12)),
    ],
)
def test_replayed_runs_follow_plain_ones(rules, middle, device, monkeypatch):
    def outcomes(replayed):
        monkeypatch.setattr(workload, "replays", lambda spec, device: replayed)
        return attempt(workload, runs, device)

    def make():
        return mlp(nn.Tanh(), copy.deepcopy(middle), nn.Dropout(0.2))

    task = Task(make, functional.cross_entropy, (X, Y), schedule=lambda step, steps: 1 - step / steps)
    workload, replays = workload_for(task), Tape.replays
    runs = [run_of(rule, lr) for rule in rules for lr in (0.003, 0.3)[: len(rules)]]
    expected = outcomes(False)
    if device == "cpu":
        replay_on_the_cpu(monkeypatch)
    for found, plain in zip(outcomes(True), expected, strict=True):
        assert (found.error, found.steps) == (None, plain.steps)
        assert found.test_score == pytest.approx(plain.test_score, rel=0.01)
        for curve in ("training_loss", "validation_loss", "training_accuracy"):
            np.testing.assert_allclose(getattr(found.curves, curve), getattr(plain.curves, curve), rtol=0.01)
    assert device == "cuda" or Tape.replays > replays + 20


class Moody(nn.Module):
    def __init__(self, mood):
        super().__init__()
        self.mood, self.calls = mood, 0
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, x):
        if self.mood == "counts":
            self.calls += 1
        if self.mood == "rebinds":
            self.mean = 0.9 * self.mean + 0.1 * x.detach().mean()
        if self.mood == "waits":
            return x / x.abs().max().item()
        if self.mood == "queries" and x.is_cuda:
            torch.cuda.current_stream().query()  # this spoils a capture, and nothing warns of it
        return x * random.random() if self.mood == "draws" else x


@pytest.mark.parametrize("mood", ["calm", "counts", "rebinds", "draws"])
def test_a_model_whose_python_matters_is_never_replayed(mood):
    recipe = ModelSpec(lambda: mlp(nn.BatchNorm1d(12), Moody(mood)), functional.cross_entropy)
    assert can_replay(Objective(recipe, torch.device("cpu")), (X, Y)) == (mood == "calm")


@needs_gpu
@pytest.mark.parametrize("mood", ["waits", "queries"])
def test_a_model_that_cannot_be_captured_trains_all_the_same(mood):
    task, run = Task(lambda: mlp(Moody(mood)), functional.cross_entropy, (X, Y)), run_of("adam", 0.01)
    found, expected = (workload_for(task).train([run], device)[0] for device in ("cuda", "cpu"))
    assert found.error is None
    assert found.test_score == pytest.approx(expected.test_score, rel=1e-3)
    assert torch.rand(100, device="cuda").std() > 0


@needs_gpu
def test_a_diverged_run_does_not_trip_bce_loss():
    def make():
        return nn.Sequential(nn.Linear(6, 8), nn.Linear(8, 1), nn.Sigmoid())

    workload = workload_for(Task(make, nn.BCELoss(), (X, (Y == 0).float()[:, None])))
    lost, sound = workload.train([run_of("sgd", 1e300), run_of("adam", 0.01)], "cuda")
    assert (lost.diverged, lost.error, sound.diverged) == (True, None, False)


@needs_gpu
def test_a_comparison_takes_the_gpu(capfd):
    task = Task(mlp, functional.cross_entropy, (X, Y))
    result = schuss.compare(task, optimizers="adam,muon,adamw-ema", trials=4, splits=3, seeds=1, epochs=10).to_dict()
    assert " GPU" in capfd.readouterr().err
    assert result["recommendation"]["score"] < 0.8 * result["baselines"]["constant"]
