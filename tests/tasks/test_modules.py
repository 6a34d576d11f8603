"""The torch engine against plain PyTorch loops, and the promises that a study relies on."""

import copy
import json
import math
import pickle
import random
import subprocess
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, TensorDataset

from schuss import Schedule, Task, ThirdParty, compare, optim
from schuss.data.splits import split_examples
from schuss.engines.compiled.batches import epoch_orders
from schuss.engines.pytorch.single import Single
from schuss.engines.pytorch.stack import Stack
from schuss.engines.training import Training
from schuss.errors import InputError
from schuss.rules.catalogue import CATALOGUE, find
from schuss.study.executors import local_executor
from schuss.study.jobs import Job
from schuss.tasks.loading import workload_for
from schuss.tasks.protocol import Device
from schuss.tasks.runs import Run
from schuss.user_code.packing import pack

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(160, 6, generator=GENERATOR)
Y = (X[:, :3] + 0.3 * torch.randn(160, 3, generator=GENERATOR)).argmax(1)
TOKENS = torch.randint(9, (160, 5), generator=GENERATOR)
IMAGES = torch.randn(160, 2, 9, 9, generator=GENERATOR)
SHORT = Training(epochs=3, batch_size=16)


def mlp(*middle, outputs=3):
    return nn.Sequential(nn.Linear(6, 12), *middle, nn.Tanh(), nn.Linear(12, outputs))


def regularised():
    return mlp(nn.Tanh(), nn.BatchNorm1d(12), nn.Dropout(0.2))


def cnn():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)
    )


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(2, 4, 3), nn.LazyLinear(3)

    def forward(self, x):
        return self.head(self.convolution(x).view(len(x), -1))


class Reader(nn.Module):
    def __init__(self, recurrent=True):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 8), nn.Linear(8, 3)
        attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.body = nn.LSTM(8, 8, batch_first=True) if recurrent else attention

    def forward(self, tokens):
        states = self.body(self.embedding(tokens))
        return self.head((states[0] if isinstance(states, tuple) else states).mean(1))


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return len(X)

    def __getitem__(self, i):
        return self.item(i)


def classifier(**changes):
    return Task(**{"model": mlp, "loss": functional.cross_entropy, "train": (X, Y)} | changes)


def run_of(rule="adam", lr=0.01, seed=5, final=True, training=SHORT):
    return Run(find(rule) if isinstance(rule, str) else rule, (("lr", lr),), 1, seed, final, training)


def outcome_of(task, run=None):
    return workload_for(task, device="cpu").train([run or run_of()])[0]


def plain_loop(make, x, schedule=None):
    """Three epochs of Adam: each epoch's training and validation loss and accuracy, statistics, and test loss."""
    split = split_examples(len(Y), Y.numpy(), 0, 0, 1)
    torch.manual_seed(5)
    model = make()
    if make is Viewing:
        model(x[:2])
    optimizer, epochs = torch.optim.Adam(model.parameters(), 0.01), []
    steps = math.ceil(len(split.train) / 16)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda t: schedule(t, 3 * steps) if schedule else 1)
    for _, order in zip(range(3), epoch_orders(split.train, 5), strict=False):
        model.train()
        total, right, samples = 0, 0, []
        for at, rows in enumerate(torch.from_numpy(order).split(16)):
            optimizer.zero_grad()
            (loss := functional.cross_entropy(logits := model(x[rows]), Y[rows])).backward()
            total, right = total + loss.item() * len(rows), right + (logits.argmax(1) == Y[rows]).sum().item()
            before = nn.utils.parameters_to_vector(model.parameters()).detach().numpy()
            optimizer.step()
            scheduler.step()
            change = nn.utils.parameters_to_vector(model.parameters()).detach().numpy() - before
            g = np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])
            if at % math.ceil(steps / 4) == 0:
                samples.append([f(v) for v in (g, abs(g), change, abs(change)) for f in (np.mean, np.std)])
        with torch.no_grad():
            held, test = (model.eval()(x[rows]) for rows in (split.validation, split.test))
        validation, accuracy = (
            functional.cross_entropy(held, Y[split.validation]),
            held.argmax(1) == Y[split.validation],
        )
        figures = [total / len(order), validation, right / len(order), accuracy.float().mean()]
        epochs.append([*figures, *np.mean(samples, 0), functional.cross_entropy(test, Y[split.test])])
    return np.array(epochs)


@pytest.mark.parametrize(
    ("make", "x", "schedule"),
    [
        (mlp, X, lambda step, steps: 1 - step / steps),
        (regularised, X, None),
        (cnn, IMAGES, None),
        (Viewing, IMAGES, None),
        (Reader, TOKENS, None),
        (lambda: Reader(recurrent=False), TOKENS, None),
    ],
    ids=["schedule", "batch norm and dropout", "convolution", "lazy with view", "lstm", "transformer"],
)
def test_follows_a_plain_loop(make, x, schedule):
    outcome, expected = (
        outcome_of(classifier(model=make, train=(x, Y), schedule=schedule)),
        plain_loop(make, x, schedule),
    )
    curves = outcome.curves
    assert outcome.error is None
    found = [curves.training_loss, curves.validation_loss, curves.training_accuracy, curves.validation_accuracy]
    np.testing.assert_allclose(np.transpose(found), expected[:, :4], rtol=1e-4)
    np.testing.assert_allclose(curves.statistics[:, :4], expected[:, 4:8], rtol=1e-3, atol=1e-6)
    np.testing.assert_allclose(curves.statistics[:, 4:], expected[:, 8:12], atol=5e-4 if make is not mlp else 1e-7)
    assert outcome.test_score == pytest.approx(expected[expected[:, 1].argmin(), -1], rel=1e-4)


class Keywords(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = mlp()

    def forward(self, left, right):
        return SimpleNamespace(logits=self.inner(torch.cat([left, right], 1)))


class WholeDict(Keywords):
    def forward(self, batch):
        assert "y" not in batch
        return self.inner(batch["features"])


@pytest.mark.parametrize(
    "changes",
    [
        {"train": (X.double().numpy(), Y.numpy())},
        {"train": TensorDataset(X, Y)},
        {"train": Items(lambda i: (X[i], int(Y[i])))},
        {"train": Items(lambda i: {"image": X[i], "label": Y[i]})},
        {"model": Keywords, "train": (X[:, :2], X[:, 2:], Y)},
        {"model": Keywords, "train": {"right": X[:, 2:], "labels": Y, "left": X[:, :2]}},
        {
            "model": Keywords,
            "train": (X[:, :2], X[:, 2:], Y),
            "loss": lambda out, y: functional.cross_entropy(out.logits, y),
        },
        {"model": WholeDict, "train": Items(lambda i: {"features": X[i], "id": str(i), "y": Y[i]})},
        {"model": lambda: mlp().append(nn.LogSoftmax(1)), "loss": nn.NLLLoss()},
    ],
)
def test_every_form_of_the_same_task_gives_the_same_result(changes):
    found, expected = outcome_of(classifier(**changes)), outcome_of(classifier())
    assert (found.validation_loss, found.test_score) == pytest.approx((expected.validation_loss, expected.test_score))


def test_augmentation_is_drawn_anew_and_repeats():
    drawn = []

    def item(i):
        drawn.append(noise := torch.randn(()).item() + random.random() + np.random.rand())
        return X[i] + 0.1 * noise, Y[i]

    workload = workload_for(classifier(train=Items(item)))
    drawn.clear()
    first = workload.train([run_of()])
    assert len(set(drawn)) > 3 * workload.cost.training_rows
    assert workload.train([run_of()]) == first


def test_a_dataset_can_pad_its_own_batches():
    data = Items(lambda i: (TOKENS[i, : 2 + i % 4], Y[i]))
    with pytest.raises(InputError, match="collate_fn"):
        workload_for(classifier(model=Reader, train=data))
    data.collate_fn = lambda items: (
        nn.utils.rnn.pad_sequence([x for x, _ in items], True),
        torch.stack([y for _, y in items]),
    )
    assert outcome_of(classifier(model=Reader, train=data)).steps == 18


@pytest.mark.parametrize(
    ("loss", "outputs", "target", "problem", "metric"),
    [
        (nn.CrossEntropyLoss(), 3, Y, "multiclass", "log_loss"),
        (nn.CrossEntropyLoss(label_smoothing=0.1), 3, Y, "multiclass", "loss"),
        (nn.BCEWithLogitsLoss(), 1, (Y == 0).float()[:, None], "binary", "log_loss"),
        (nn.MSELoss(), 1, X[:, :1], "regression", "mse"),
        (nn.L1Loss(), 1, X[:, :1], "regression", "loss"),
        (nn.MSELoss(), 6, X, "custom", "loss"),
    ],
)
def test_any_loss_is_learnt_and_a_diverged_run_still_scores(loss, outputs, target, problem, metric):
    workload = workload_for(Task(lambda: mlp(outputs=outputs), loss, (X, target)))
    good, diverged = workload.train([run_of(), run_of("sgd", 1e300)])
    assert (workload.info.problem, workload.info.metric) == (problem, metric)
    assert json.loads(json.dumps(asdict(workload.info)))["rows"] == 160
    assert (good.diverged, diverged.diverged, diverged.error) == (False, True, None)
    assert good.test_score < diverged.test_score < math.inf
    assert workload.baselines(1) == ({} if metric == "loss" else {"constant": diverged.score})


def test_a_metric_has_a_direction():
    def right(outputs, y):
        return (outputs.argmax(1) == y).float().mean()

    metrics = [right, lambda outputs, y: 1 - right(outputs, y), (right, "min"), "accuracy"]
    workloads = [workload_for(classifier(metric=metric)) for metric in metrics]
    assert [workload.info.higher_is_better for workload in workloads] == [True, False, False, True]
    own, named = (workloads[at].train([run_of()])[0].test_score for at in (0, 3))
    assert own == pytest.approx(named)
    assert workloads[0].baselines(1)["constant"].value == pytest.approx(workloads[3].baselines(1)["constant"].value)


def test_test_rows_change_nothing_but_the_score():
    one, other = (outcome_of(classifier(test=(X[:40] * factor, Y[:40]))) for factor in (1, -1))
    assert one.test_score < other.test_score
    assert one == replace(other, test_score=one.test_score, test_influence=one.test_influence)


def test_a_constant_prediction_is_noticed():
    assert outcome_of(classifier(train=(X * 0, Y))).constant_prediction
    assert not outcome_of(classifier()).constant_prediction


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": mlp()}, "model=lambda: Sequential"),
        ({"model": (lambda model: lambda: model)(mlp())}, "same weights twice"),
        ({"model": lambda width: mlp()}, "without arguments"),
        ({"model": lambda: None}, "must return an nn.Module"),
        ({"model": lambda: mlp().requires_grad_(False)}, "nothing to optimize"),
        ({"model": lambda: nn.Linear(5, 3)}, "(?s)Traceback.*cannot be multiplied"),
        ({"loss": nn.CrossEntropyLoss}, r"loss=CrossEntropyLoss\(\)"),
        ({"loss": nn.CrossEntropyLoss(reduction="none")}, "mean over the batch"),
        ({"loss": nn.MSELoss(), "model": lambda: mlp(outputs=1), "train": (X, X[:, 0])}, "target size"),
        ({"train": DataLoader(TensorDataset(X, Y), sampler=range(9))}, "validation set"),
        ({"train": (X, Y[:5])}, "same number of rows"),
        ({"train": (X[:5], Y[:5])}, "at least 10"),
        ({"train": (X / 0, Y)}, "NaN or infinity"),
        ({"train": (X, torch.where(torch.arange(160) == 7, 3, Y))}, "only 3 outputs"),
        ({"test": (X[:, :5], Y)}, "on the test set"),
        ({"metric": "mae"}, "no metric"),
        ({"metric": lambda outputs, y: 1.0}, "which way"),
        ({"schedule": lambda optimizer: None}, r"\(step, steps\)"),
    ],
)
def test_mistakes_get_one_clear_message(changes, message):
    with pytest.raises(InputError, match=message):
        workload_for(classifier(**changes))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hidden": (4,)}, "--hidden is for"),
        ({"target": "y"}, "--target is for tables"),
        ({"device": "tpu"}, "choose from"),
        ({"device": "cuda:99"}, "finds no device"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        compare(classifier(), **options)


def assert_close(stacked, alone, tolerance):
    assert (stacked.steps, stacked.diverged, stacked.error) == (alone.steps, alone.diverged, None)
    assert stacked.test_score == pytest.approx(alone.test_score, rel=tolerance)
    np.testing.assert_allclose(stacked.curves.validation_loss, alone.curves.validation_loss, rtol=tolerance)
    np.testing.assert_allclose(
        stacked.curves.statistics[:, 1::2], alone.curves.statistics[:, 1::2], rtol=30 * tolerance
    )


def stacked(workload, runs):
    """Without the fallback on single runs, which would hide a broken stack."""
    with torch.random.fork_rng([]):
        return workload.attempt(runs, torch.device("cpu"))


def test_every_rule_stacks():
    workload = workload_for(classifier(), device="cpu")
    objective, batch = workload.build(0, torch.device("cpu")), (X, Y)
    starts = {"prodigy": {"d0": 1.0}}  # its rate multiplies d
    stack = Stack(
        objective, [(find(name), {"lr": lr, **starts.get(name, {})}) for name in CATALOGUE for lr in (1e-3, 2e-3)]
    )
    first, *_, last = (stack.step(batch, 1.0, False, False).loss for _ in range(4))
    assert (last <= first).all()
    assert (last[1::2] <= last[::2]).all()


def test_a_stacked_run_follows_the_same_run_alone():
    training = Training(epochs=12, batch_size=16, patience=2)
    rules = ("adam", "nesterov", "lp-adam", "adamw-ema", "schedule-free", "muon")
    runs = [run_of(rule, lr, training=training) for rule in rules for lr in (0.003, 0.05)]
    runs.insert(3, run_of("sgd", 1e300, training=training))
    workload = workload_for(
        classifier(model=lambda: mlp(nn.Dropout(0.1)), schedule=lambda t, n: 1 - t / n), device="cpu"
    )
    assert [len(group) for group in workload.groups(runs, Device())] == [13]
    together = stacked(workload, runs)
    assert len({outcome.steps for outcome in together}) > 2
    for run, outcome in zip(runs, together, strict=True):
        assert_close(outcome, workload.train([run])[0], 0.02 if run.rule.matrices else 1e-4)


def test_a_stacked_run_has_its_own_sums_over_the_model_and_its_own_schedule():
    objective = workload_for(classifier(), device="cpu").build(0, torch.device("cpu"))
    entries = [
        ("prodigy", {"d0": 1e-3}),
        ("sgd", {"lr": 1.0, "clip": 0.01}),
        ("prodigy", {"d0": 1e-2}),
        ("lamb", {"lr": 0.1, "schedule": Schedule(4, 0.5, 0.5)}),
        ("adafactor", {}),
        ("muon", {"lr": 0.02, "adamw_lr": 0.003}),
    ]
    stack = Stack(objective, [(find(name), settings) for name, settings in entries])
    alone = [Single(copy.deepcopy(objective), find(name), settings) for name, settings in entries]
    for learner in [stack, *alone] * 4:
        learner.step((X, Y), 1.0, False, False)
    for at, single in enumerate(alone):
        torch.testing.assert_close(stack.checkpoint(at), single.checkpoint(0), rtol=1e-3, atol=1e-5)


def test_a_class_of_schuss_s_that_enters_as_another_library_s_is_routed_as_usual():
    runs = [run_of("muon", 0.02), replace(run_of("muon", 0.02), rule=ThirdParty(optim.Muon))]
    ours, theirs = (workload_for(classifier(), device="cpu").train([run])[0] for run in runs)
    assert ours.validation_loss == theirs.validation_loss


def test_a_stack_takes_gradients_that_have_no_memory():
    class Signs(nn.Module):
        def __init__(self):
            super().__init__()
            self.signs, self.body = nn.Parameter(torch.ones(6)), mlp()

        def forward(self, x):
            return self.body(x * torch.sgn(self.signs))

    objective = workload_for(classifier(model=Signs), device="cpu").build(0, torch.device("cpu"))
    stack = Stack(objective, [(find("adam"), {})] * 2)
    first, last = (stack.step((X, Y), 1.0, False, False).loss for _ in range(2))
    assert (last < first).all()
    assert (stack.checkpoint(0)["model.signs"] == 1).all()


def test_convolutions_and_batch_norm_stack():
    workload = workload_for(classifier(model=cnn, train=(IMAGES, Y)), device="cpu")
    runs = [run_of("momentum", lr) for lr in (0.01, 0.03)]
    for run, outcome in zip(runs, stacked(workload, runs), strict=True):
        assert_close(outcome, workload.train([run])[0], 1e-4)
    assert len(workload.groups([run_of("adamw-ema", lr / 100) for lr in range(1, 12)], Device())) == 11


def test_a_model_that_cannot_be_stacked_runs_alone():
    workload = workload_for(classifier(model=Reader, train=(TOKENS, Y)), device="cpu")
    assert len(workload.groups([run_of(lr=lr / 100) for lr in range(1, 12)], Device())) == 11


def test_a_stack_is_sized_to_the_gpu():
    workload, runs = workload_for(classifier()), [run_of(lr=lr / 100) for lr in range(1, 13)]
    gpu = Device("cuda", 2 * 5 * workload.sizes.run_bytes(16))
    assert [len(group) for group in workload.groups(runs, gpu)] == [5, 5, 2]


def test_an_error_in_one_run_spares_the_others():
    class Brittle(torch.optim.SGD):
        def step(self, closure=None):
            raise ZeroDivisionError("brittle")

    workload = workload_for(classifier())
    broken, sound = workload.train([run_of(ThirdParty(Brittle)), run_of()])
    assert "in step" in broken.error
    assert broken.error.endswith("ZeroDivisionError: brittle")
    assert broken.diverged
    assert broken.score == workload.baselines(1)["constant"]
    assert sound == workload.train([run_of()])[0]


def test_outcomes_depend_on_neither_threads_nor_processes_nor_the_caller_s_state():
    workload = workload_for(classifier(model=regularised), device="cpu")
    runs = [run_of(rule, seed=seed) for rule in ("adam", "adamw-ema") for seed in range(3)]
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    alone = [workload.train([run]) for run in reversed(runs)][::-1]
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads
    torch.rand(3)
    with local_executor(workload, 2, "cpu") as executor:
        spread = {done.job.runs[0]: done.value for done in executor.finish([Job("train", 1, (run,)) for run in runs])}
    assert ([spread[run] for run in runs], executor.obstacle) == (alone, "")
    assert alone[0] != alone[1]


TASK_FILE = """
import torch, schuss
from layers import Scaled
x = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
WIDTH = 5
def make():
    return torch.nn.Sequential(torch.nn.Linear(4, WIDTH), Scaled(), torch.nn.Dropout(0.1), torch.nn.Linear(WIDTH, 2))
task = schuss.Task(make, torch.nn.functional.cross_entropy, (x, (x[:, 0] > 0).long()))
"""
LAYERS_FILE = "import torch\nclass Scaled(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(old="", new=""):
        sys.modules.pop("layers", None)
        for name, text in (("mine.py", TASK_FILE), ("layers.py", LAYERS_FILE)):
            (tmp_path / name).write_text(text.replace(old, new))
        return f"{tmp_path}/mine.py:task"

    yield write
    sys.modules.pop("layers", None)


def test_the_digest_follows_code_and_data_but_not_comments(written):
    edits = [("", ""), ("* 2", "* 3"), ("= 5", "= 6"), ("0.1", "0.2"), ("seed(0)", "seed(1)"), ("> 0", "> 0.5")]
    digests = [workload_for(written(*edit)).info.digest for edit in edits]
    assert len({*digests, workload_for(written(), seed=1).info.digest}) == len(edits) + 1
    assert workload_for(written("import torch", "# A remark.\nimport torch")).info.digest == digests[0]
    with pytest.raises(InputError, match="name one of task"):
        workload_for(written().replace(":task", ":tusk"))


def test_the_digest_sees_into_a_loss_and_a_closure():
    def tasks(value):
        yield classifier(loss=nn.CrossEntropyLoss(torch.tensor([1.0, 1.0, value])))
        yield classifier(schedule=lambda step, steps: 1 / value)
        yield classifier(model=lambda: mlp(nn.LeakyReLU(value)))

    assert len({workload_for(task).info.digest for value in (2.0, 3.0, 2.0) for task in tasks(value)}) == 6


def test_another_process_needs_no_task_file_and_finds_the_same_digest(written, tmp_path):
    workload = workload_for(source := written())
    script = (
        "import pickle, sys; from schuss.tasks.loading import workload_for\n"
        "workload, run = pickle.load(sys.stdin.buffer).unpack(); outcomes = workload.train([run])\n"
        "assert 'layers' not in sys.modules\n"
        "pickle.dump((outcomes, workload_for(sys.argv[1]).info.digest), sys.stdout.buffer)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, source],
        input=pickle.dumps(pack((workload, run_of()), with_code=True)),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert pickle.loads(done.stdout) == (workload.train([run_of()]), workload.info.digest)


@pytest.mark.slow  # downloads a model
def test_a_pretrained_model_is_fine_tuned():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    words = [("dull", "awful", "boring", "poor", "dreadful"), ("great", "lovely", "superb", "fine", "moving")]
    things = ("film", "book", "meal", "song", "trip", "play", "show", "game")
    texts = [f"the {thing} was {word}" for side in words for word in side for thing in things]
    encoded = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    task = Task(
        lambda: AutoModelForSequenceClassification.from_pretrained(name, num_labels=2),
        functional.cross_entropy,
        {**encoded, "labels": torch.arange(80) // 40},
        metric="accuracy",
    )
    workload = workload_for(task)
    assert workload.info.digest == workload_for(task).info.digest
    outcome = workload.train([run_of("adamw", 1e-4, training=Training(batch_size=8, max_steps=24))])[0]
    assert outcome.error is None
    assert outcome.test_score >= 0.9
