"""For each of the examples, a study's run is the user's own plain loop with the same recipe and seed."""

import runpy
from itertools import chain, islice
from pathlib import Path

import pytest
import torch

import schuss
from schuss.engines.compiled.batches import epoch_orders
from schuss.engines.training import Training
from schuss.study.field import field_of
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run

EXAMPLES = Path(__file__).parents[2] / "examples"
STEPS, SEED, RATE, DECAY = 40, 11, 0.004, 0.3
POINT = (("lr", RATE), ("weight_decay", DECAY), ("schedule.warmup", 0.1), ("schedule.decay", 0.5))


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(str(EXAMPLES / f"{name}.py"))


def outcome_of(task, optimizer="adamw", point=POINT, **options):
    workload = workload_for(task, steps=STEPS, **options)
    run = Run(field_of(optimizer)[0].rule, point, 0, SEED, True, Training(1, workload.cost.batch_size, steps=STEPS))
    [outcome] = workload.train([run])
    assert (outcome.error, outcome.steps) == (None, STEPS)
    return outcome


def pytorch_s_adamw(groups, clip=None):
    """The recipe of `POINT`, without Schuss."""
    optimizer = torch.optim.AdamW(groups, RATE, weight_decay=DECAY)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: min((t + 1) / 4, 1, (STEPS - t) / 20))
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    if clip:
        optimizer.register_step_pre_hook(lambda *_: (torch.nn.utils.clip_grad_norm_(weights, clip), None)[1])
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    return optimizer


def seeded(make):
    torch.manual_seed(SEED)
    return make()


def test_gpt(example):
    names = example("gpt")
    model = seeded(names["GPT"])
    expected = names["fit"](model, pytorch_s_adamw(names["groups"](model), clip=1.0), STEPS)
    assert outcome_of(names["task"], batch_size=8).test_score == pytest.approx(expected, rel=1e-4)
    assert expected < 4


def test_cnn(example):
    names = example("cnn")
    model = seeded(names["CNN"])
    groups = [{"params": model.features.parameters()}, {"params": model.head.parameters(), "lr": 3 * RATE}]
    expected = names["fit"](model, pytorch_s_adamw(groups), STEPS)
    assert outcome_of(names["task"]).test_score == pytest.approx(expected, rel=1e-3)


def test_physics_informed_network(example):
    names = example("pinn")
    model = seeded(names["network"])
    expected = names["fit"](model, pytorch_s_adamw(model.parameters()), STEPS)
    assert outcome_of(names["task"]).test_score == pytest.approx(expected, rel=1e-9)

    model = seeded(names["network"])
    exact = {"tolerance_grad": 0, "tolerance_change": 0}
    lbfgs = torch.optim.LBFGS(model.parameters(), max_iter=1, max_eval=25, line_search_fn="strong_wolfe", **exact)
    solved = names["fit"](model, lbfgs, STEPS)
    assert outcome_of(names["task"], "lbfgs", ()).test_score == pytest.approx(solved, rel=1e-6)
    assert solved < expected


def test_forecaster(example):
    names = example("forecaster")
    workload, windows = workload_for(names["task"], steps=STEPS), names["windows"]
    train, _, test = (part.rows for part in workload.sets(0, Training()))
    assert abs(train[:, None] - test).min() >= 30  # no hour is in both
    model = seeded(names["Forecaster"])
    batches = chain.from_iterable(torch.from_numpy(order).split(32) for order in epoch_orders(train, SEED))
    names["fit"](model, pytorch_s_adamw(model.parameters(), clip=1.0), islice(batches, STEPS))
    expected = (model(windows[test, :24]) - windows[test, 24:]).square().mean().item()
    assert outcome_of(names["task"]).test_score == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_lora(example):
    names = example("lora")
    model = seeded(names["new_model"])
    expected = names["fit"](model, pytorch_s_adamw([p for p in model.parameters() if p.requires_grad], clip=1.0), STEPS)
    assert outcome_of(names["task"]).test_score == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_lightning(example):
    names = example("lightning_autoencoder")
    own = type("Own", (), {"steps": STEPS, "optimizer": staticmethod(lambda m: pytorch_s_adamw(m.parameters()))})
    assert outcome_of(names["train"]).test_score == pytest.approx(seeded(lambda: names["train"](own)), rel=1e-4)
    result = schuss.compare(f"{EXAMPLES}/lightning_autoencoder.py:train", optimizers="muon", steps=20, splits=2)
    assert (result.study.failures, result.verdict.recommendation.score < result.verdict.reference) == ((), True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpt", "cnn", "pinn", "lora", "forecaster"])
def test_the_script_runs_and_its_recipe_repeats_the_study_s_training(name, tmp_path, monkeypatch):
    def briefly(task, compare=schuss.compare, **options):
        results.append(compare(task, **options | {"steps": 8, "budget": 16, "seeds": 2}))
        return results[0]

    results, text = [], (EXAMPLES / f"{name}.py").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(schuss, "compare", briefly)
    Path("short.py").write_text(text.replace("\nSTEPS, ", "\nSTEPS = 8\n_, "), encoding="utf-8")
    runpy.run_path("short.py", run_name="__main__")
    assert results[0].study.failures == ()
    assert results[0].verdict.recommendation.score <= results[0].verdict.reference
