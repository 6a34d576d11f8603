"""One search on a model, and recipes carried to its real size and length."""

import json
import math
import shlex
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import schuss
from schuss.cli import app
from schuss.rules.catalogue import find
from schuss.study.budget import SWEPT
from schuss.study.costs import state_bytes
from schuss.study.transfer import Version, checked_factor, measured_factor
from schuss.tasks.dense import DenseWorkload
from schuss.tasks.loading import workload_for

X = torch.randn(96, 4, generator=torch.Generator().manual_seed(0))
# Its best rate is 2 / width, whatever the optimizer, and SOAP does best. It logs its runs.
SCRIPT = """
import math, torch

def train(run):
    width = 2 * (run.size or 32)
    model = torch.nn.Sequential(torch.nn.Linear(width, 2), torch.nn.Linear(2, 1))
    optimizer = run.optimizer(model)
    model(torch.ones(width)).backward()
    rate = optimizer.param_groups[0].get("peak_lr", optimizer.param_groups[0]["lr"])
    optimizer.step()
    with open("log", "a") as log:
        print(type(optimizer).__name__, run.size, run.steps, file=log)
    noise = torch.randn(()).item() / 200
    return 2 + math.log10(rate * width / 2) ** 2 + 50 / run.steps - 0.5 * (type(optimizer).__name__ == "SOAP") + noise
"""


def mlp(width=8):
    return nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1))


def test_a_function_is_tuned_at_small_sizes_carried_and_checked(tmp_path, monkeypatch, capfd):
    def command(*arguments):
        (tmp_path / "log").write_text("")
        monkeypatch.setattr("sys.argv", ["schuss", *arguments])
        app(list(arguments), standalone_mode=False)
        printed, runs = capfd.readouterr(), [line.split() for line in (tmp_path / "log").read_text().splitlines()]
        return json.loads(printed.out), printed.err, [(name, int(size), int(steps)) for name, size, steps in runs]

    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(
        SCRIPT.replace('open("log", "a")', 'open(__import__("os").open("log", 1025), "w")')
    )
    options = "compare model.py --steps 100 --budget 24 --sizes 32,64 --for-size 256 --json --out study"
    found, said, runs = command(*options.split())
    searching = sum(size / 64 * steps / 100 for name, size, steps in runs if name != "Adam") - 3 * 4
    assert 22 <= searching <= 24
    assert sum(name == "Adam" for name, *_ in runs) <= 8

    finalists, choice = [line for line in found["ranking"] if not line["dropped"]], found["recommendation"]
    assert (len(found["ranking"]), len(finalists), found["ranking"][-1]["score"]) == (8, 3, None)
    assert "adamw" in {line["optimizer"] for line in finalists}
    assert (choice["optimizer"], found["extrapolation"]["wider"]) == ("soap", pytest.approx(4))
    assert 1 / 1.5 < choice["params"]["lr"] * 256 < 1.5
    assert choice["gain_over_adamw"] == pytest.approx([0.5 / 2.5] * 3, abs=0.04)
    assert "the recipe of soap beats" in choice["why"]
    assert "soap is ahead" not in choice["why"]

    result = schuss.load("study")
    assert result.optimizer(mlp()).param_groups[0]["peak_lr"] == choice["params"]["lr"]
    assert "from size 64 to 256, where the model is 4 times as wide" in " ".join(repr(result).split())
    assert ">dropped</td>" in result.report().read_text()

    checked, _, runs = command(*shlex.split(said.partition("To check it: schuss ")[2].splitlines()[0]))
    assert [run for run in runs if run[0] != "Adam"] == [("SOAP", 256, 100)] * 3
    assert np.argmin(checked["extrapolation"]["check"]) == 1
    assert checked["recommendation"] == choice


@pytest.mark.slow
def test_a_task_s_model_is_built_at_each_size_and_its_schedule_stretched():
    task = schuss.Task(mlp, nn.MSELoss(), (X, X[:, :1].sin()))
    entry = schuss.search("adamw", betas=(0.8, 0.95), clip=None, decay_timescale=2, cautious=True)
    result = schuss.compare(
        task, optimizers=[entry], steps=20, budget=9, sizes=[4, 8], for_size=16, for_steps=160, seeds=2
    )
    tuned, carried = result.verdict.ranking[0].tuned_params, result.verdict.recommendation.params
    assert result.study.info.model == "a Sequential with 121 trained weights"
    assert (tuned["schedule"].steps, carried["schedule"].steps, carried["lr"] < tuned["lr"] / 2) == (20, 160, True)
    assert (carried["betas"], carried["clip"], carried["cautious"]) == ((0.8, 0.95), None, True)
    assert 1 / (carried["lr"] * carried["weight_decay"]) == pytest.approx(2 * 160, rel=0.01)
    names = {"model": mlp(16)}
    exec(result.code["PyTorch"], names)
    names["fit"]([X], lambda model, batch: model(batch).square().mean())
    pasted, built = (each.param_groups[0] for each in (names["optimizer"], result.optimizer(mlp(16))))
    assert (pasted["schedule_step"], pasted["lr"]) == (160, 0)
    assert all(pasted[key] == built[key] for key in built.keys() - {"params", "lr", "schedule_step", "scheduled_lr"})


def test_at_equal_time_a_slow_optimizer_takes_fewer_steps_and_the_study_repeats(monkeypatch):
    def timed(self, group, device, train=DenseWorkload.train):
        """Setting up takes a second."""
        [run], [outcome] = group, train(self, group)
        return [replace(outcome, seconds=1 + outcome.steps * costs[run.rule.name])]

    monkeypatch.setattr(DenseWorkload, "train", timed)
    costs = {"adamw": 0.01, "adam": 0.01, "muon": 0.04, "sgd": 0.008}
    options = {"optimizers": "adamw,muon,sgd", "steps": 200, "budget": 8, "splits": 1, "equal": "time", "hidden": 8}
    first = schuss.compare("diabetes", **options)
    steps = {line["optimizer"]: line["params"]["schedule"]["steps"] for line in first.to_dict()["ranking"]}
    assert steps == {"adamw": 200, "muon": 50, "sgd": 250}
    assert [finalist.outcomes[0].steps for finalist in first.study.splits[0].tuned] == [200, 50, 250]
    assert first.table.set_index("optimizer").step_seconds["muon"] == pytest.approx(0.04 + 1 / 50)
    costs["muon"] = 1
    assert schuss.compare("diabetes", **options).to_dict() == first.to_dict()


@pytest.mark.parametrize("name", ["sgd", "adamw", "muon", "soap", "adafactor"])
def test_the_memory_for_state_is_what_the_optimizer_holds(name):
    model = mlp()
    optimizer = schuss.optim.create(name, model)
    model(X).sum().backward()
    optimizer.step()
    held = sum(value.nbytes for state in optimizer.state.values() for value in state.values() if value.ndim)
    weights = workload_for(schuss.Task(mlp, nn.MSELoss(), (X, X[:, :1]))).info.weights
    assert state_bytes(find(name), {}, weights) == held


@pytest.mark.parametrize(("sizes", "least"), [((0.5, 1), 1.1), ((1 / 16, 0.25, 1), 2.5)])
def test_a_trend_counts_the_more_the_further_its_sizes_lie_apart(sizes, least):
    def factor(exponent):
        """The rule's exponent is wrong by so much."""
        losses = [[math.exp(math.log10(each / size**exponent) ** 2) for each in SWEPT] for size in sizes]
        return measured_factor([Version(None, size) for size in sizes], Version(None, 16), np.array(losses))

    assert factor(0) == pytest.approx(1)
    assert least < factor(0.5) < 4
    assert factor(-0.5) == pytest.approx(1 / factor(0.5))


@pytest.mark.parametrize(
    ("losses", "factor"),
    [((1.0, 1.005, 2), 1), ((1.0, 1.1, 2), 0.5), ((1.0, math.inf, math.inf), 0.5), ((-1, -2, -3), 2)],
)
def test_a_check_replaces_the_rate_only_by_a_clearly_better_one(losses, factor):
    assert checked_factor(losses) == factor


def test_another_library_s_optimizer_is_clipped_on_sparse_gradients():
    table = nn.Embedding.from_pretrained(torch.zeros(4, 1), freeze=False, sparse=True)
    optimizer = schuss.optim.create(torch.optim.SGD, table, lr=1.0, clip=1.0)
    table(torch.tensor([0, 0, 0, 2, 2, 2, 2])).sum().backward()
    optimizer.step()
    assert table.weight.flatten().tolist() == pytest.approx([-0.6, 0, -0.8, 0])


class Regression(nn.Sequential):
    def __init__(self):
        super().__init__(*mlp())

    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


@pytest.mark.slow
def test_the_code_for_a_loop_for_lightning_and_for_the_trainer_trains_alike(tmp_path, monkeypatch):
    """Every batch has the same rows, so their order cannot matter."""
    import lightning

    def trained(framework, model, train):
        model.load_state_dict(start, strict=False)
        names = {"model": model, "train_dataset": [{"x": X[0], "labels": X[0, :1]}] * 64}
        exec(result.code[framework], names)
        train(names)
        return [weight.detach() for weight in model.parameters()]

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.inner = Regression()
            self.inner.load_state_dict(start)

        def training_step(self, batch):
            return self.inner(**batch)["loss"]

    def under_lightning(names):
        Module.configure_optimizers = names["configure_optimizers"]
        names["trainer"].fit(names["model"], torch.utils.data.DataLoader(names["train_dataset"], 4))

    monkeypatch.chdir(tmp_path)
    start, batch = Regression().state_dict(), {"x": X[:1], "labels": X[:1, :1]}
    task = schuss.Task(Regression, step=lambda model, batch: model(*batch)["loss"], train=(X, X[:, :1]), accumulate=2)
    result = schuss.compare(
        task, optimizers=schuss.search("momentum", lr=0.05, clip=1.5), steps=12, batch_size=4, budget=4
    )
    plain = trained(
        "PyTorch", Regression(), lambda names: names["fit"]([batch], lambda model, batch: model(**batch)["loss"])
    )
    assert not torch.equal(plain[0], start["0.weight"])
    torch.testing.assert_close(trained("Lightning", Module(), under_lightning), plain)
    torch.testing.assert_close(trained("Trainer", Regression(), lambda names: names["trainer"].train()), plain)
