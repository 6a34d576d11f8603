"""A `Task`'s own step, sets, groups, clipping, accumulation and precision, against plain PyTorch."""

import sys
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest
import pytorch_optimizer
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import schuss
from schuss import InputError, Task, ThirdParty
from schuss.engines.pytorch.devices import CPU
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.study.budget import Options, plan_for
from schuss.tasks.loading import workload_for
from schuss.tasks.protocol import Device
from schuss.tasks.runs import Run
from schuss.user_code.packing import pack

GENERATOR = torch.Generator().manual_seed(0)
X, HELD = torch.randn(96, 6, generator=GENERATOR), torch.randn(41, 6, generator=GENERATOR)
Y, HELD_Y = X[:, :3].argmax(1), HELD[:, :3].argmax(1)
BATCHES, STEPS = list(zip(X.split(8), Y.split(8), strict=True)), 15


def mlp(*middle, outputs=3):
    return nn.Sequential(nn.Linear(6, 12), *middle, nn.Tanh(), nn.Linear(12, 12), nn.Tanh(), nn.Linear(12, outputs))


def step(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


def task_of(**changes):
    return Task(**{"model": mlp, "step": step, "train": BATCHES, "validation": (HELD, HELD_Y)} | changes)


def run_of(rule="sgd", lr=0.3, steps=STEPS, size=8, final=True):
    return Run(
        find(rule) if isinstance(rule, str) else rule, (("lr", lr),), 0, 5, final, Training(1, size, steps=steps)
    )


def outcome_of(task, run=None, **options):
    run = run or run_of()
    [outcome] = workload_for(task, steps=run.training.steps, **options).train([run])
    assert outcome.error is None
    return outcome


def plain_loop(update=None, make=lambda model: torch.optim.SGD(model.parameters(), 0.3), batches=BATCHES * 9):
    torch.manual_seed(5)
    optimizer = make(model := mlp())
    for batch in islice(batches, STEPS):
        optimizer.zero_grad()
        update(model, batch) if update else step(model, batch).backward()
        optimizer.step()
    return step(model.eval(), (HELD, HELD_Y)).item()


class Items(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


class Endless:
    def __iter__(self):
        return (BATCHES[at % 12] for at in count())


@pytest.mark.parametrize(
    "data",
    [
        lambda: BATCHES,
        lambda: [(x.double().numpy(), y.numpy()) for x, y in BATCHES],
        lambda: DataLoader(TensorDataset(X, Y), 8),
        lambda: DataLoader(TensorDataset(X, Y), 32),
        lambda: DataLoader(TensorDataset(X, Y), 8, num_workers=1, persistent_workers=True),
        Items,
        Endless,
        lambda: iter(Endless()),
    ],
    ids=["list", "arrays", "loader", "loader of another size", "workers", "iterable dataset", "endless", "generator"],
)
def test_every_form_of_the_same_batches_gives_the_plain_loop_s_loss(data):
    assert outcome_of(task_of(train=data()), batch_size=8).test_score == pytest.approx(plain_loop(), rel=1e-5)


def test_a_function_draws_as_in_the_plain_loop_however_often_the_run_is_validated():
    def draw(size):
        rows = torch.randint(96, (size,)) + np.random.randint(1)
        return X[rows], Y[rows]

    expected = plain_loop(batches=(draw(8) for _ in count()))
    trial, final = (outcome_of(task_of(train=draw), run_of(final=final)) for final in (False, True))
    assert [trial.validation_loss, final.validation_loss] == pytest.approx([expected] * 2, rel=1e-5)
    assert len(final.curves.steps) == 8
    drawn = [outcome_of(task_of(train=draw, validation=draw), run_of(final=f)).validation_loss for f in (False, True)]
    assert drawn[0] == drawn[1]


def test_given_sets_are_whole_and_only_the_training_set_is_augmented():
    class Noisy(Dataset):
        def __len__(self):
            return 96

        def __getitem__(self, i):
            return X[i] + torch.randn(6), Y[i]

    def watching(model, batch):
        seen[model.training] += [batch[0]]
        return step(model, batch)

    seen = {True: [], False: []}
    workload = workload_for(task_of(step=watching, train=Noisy(), test=(HELD[:9] + 1, HELD_Y[:9])), steps=12)
    seen = {True: [], False: []}
    workload.train([run_of(steps=12)])
    assert (len(torch.cat(seen[True])), workload.info.tested, workload.info.notes) == (96, True, ())
    assert {tuple(row) for row in torch.cat(seen[False]).tolist()} == {
        tuple(row) for row in torch.cat([HELD, HELD[:9] + 1]).tolist()
    }
    assert min(map(len, seen[False])) > 1
    assert "augmented too" in workload_for(Task(mlp, step=step, train=Noisy())).info.notes[0]


def test_a_loader_without_a_validation_set_is_split_with_its_collator_and_its_batch_size():
    loader = DataLoader(list(X), 12, True, collate_fn=lambda items: {"x": torch.stack(items)})
    workload = workload_for(Task(mlp, step=lambda model, batch: model(batch["x"]).square().mean(), train=loader))
    assert plan_for(Options(minutes=1e-9), workload.cost, True).training.batch_size == 12
    assert sorted(np.concatenate([part.rows for part in workload.sets(3, Training())])) == list(range(96))


def test_clipping_and_groups():
    def groups(model):
        return [{"params": model[0].parameters(), "lr_scale": 0.1}, {"params": model[1:].parameters(), "momentum": 0.5}]

    def make(model):
        first, rest = groups(model)
        return torch.optim.SGD([{"params": first["params"], "lr": 0.03}, rest], 0.3)

    def clipped(model, batch):
        step(model, batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.2)

    task, expected = task_of(groups=groups, clip=0.2), plain_loop(clipped, make)
    runs = [run_of(), run_of(ThirdParty(torch.optim.SGD))]
    found = [outcome_of(task, run) for run in runs] + workload_for(task, steps=STEPS).attempt([runs[0]] * 2, CPU)
    assert [outcome.test_score for outcome in found] == pytest.approx([expected] * 4, rel=1e-5)
    assert abs(expected - plain_loop()) > 0.05


def test_muon_s_groups_are_routed_too():
    model = mlp()
    optimizer = schuss.optim.create("muon", model, groups=lambda m: [{"params": m.parameters(), "lr_scale": 2}], lr=0.1)
    hidden = [weight for group in optimizer.param_groups if group["use_muon"] for weight in group["params"]]
    assert hidden == [model[0].weight, model[2].weight]
    assert {group["lr"] for group in optimizer.param_groups} == {0.2}


def test_another_library_s_class_follows_a_schedule_through_a_checkpoint(tmp_path):
    def make():
        return schuss.optim.create(torch.optim.Adam, model, lr=1.0, schedule=schuss.Schedule(4, 0.5, 0.5))

    model, rates = mlp(), []
    optimizer = make()
    for _ in range(4):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        torch.save(optimizer.state_dict(), tmp_path / "saved")
        (optimizer := make()).load_state_dict(torch.load(tmp_path / "saved", weights_only=True))
    assert rates == [0.5, 1.0, 1.0, 0.5]


TOKENS = torch.randint(1, 9, (48, 7), generator=GENERATOR) * (torch.arange(7) < 2 + torch.arange(48)[:, None] // 9)


def language_model():
    return nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9))


def next_token(model, tokens):
    return functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0)


def test_a_language_model_s_loss_and_accumulated_gradient_are_means_over_tokens():
    torch.manual_seed(5)
    optimizer = torch.optim.SGD((model := language_model()).parameters(), 0.3)
    for _ in range(STEPS):
        optimizer.zero_grad()
        next_token(model, TOKENS).backward()
        optimizer.step()
    task = Task(language_model, step=next_token, train=list(TOKENS.split(8)), validation=TOKENS, accumulate=6)
    assert outcome_of(task).test_score == pytest.approx(next_token(model, TOKENS).item(), rel=1e-5)
    assert abs(np.mean([next_token(model, part).item() for part in TOKENS.split(8)]) - next_token(model, TOKENS)) > 1e-3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    def typed(model, batch):
        seen.add(model(batch[0]).dtype)
        return step(model, batch)

    seen = set()
    workload = workload_for(task_of(step=typed, autocast=dtype), steps=STEPS)
    seen.clear()
    assert workload.train([run_of()])[0].test_score == pytest.approx(plain_loop(), rel=0.05)
    assert seen == {dtype}


def test_a_step_s_metric_is_a_mean_over_batches():
    def right(model, batch):
        return (model(batch[0]).argmax(1) == batch[1]).float().mean()

    own = outcome_of(task_of(metric=(right, "max"))).test_score
    named = outcome_of(task_of(step=None, loss=functional.cross_entropy, metric="accuracy")).test_score
    assert own == pytest.approx(named)
    assert own > 0.6


@pytest.mark.parametrize("rows", [97, 81, 41])
def test_no_batch_has_one_row(rows):
    def squeezing(outputs, y):
        return functional.mse_loss(outputs.squeeze(), y) + outputs.std()

    x = torch.randn(rows, 6)
    task = Task(lambda: mlp(outputs=1), squeezing, (x, x[:, 0]), (x[:33], x[:33, 0]), validation=(x[:33], x[:33, 0]))
    for training in (Training(2, 8), Training(1, 8, steps=30)):
        [outcome] = workload_for(task).train([Run(find("adam"), (), 0, 0, True, training)])
        assert (outcome.error, outcome.diverged) == (None, False)


class Temperature(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, outputs, y):
        return functional.cross_entropy(outputs * self.scale, y)


class Masked(nn.Linear):
    def forward(self, ids, mask, segments=None):
        return super().forward(ids * mask)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"loss": functional.cross_entropy}, "one of loss="),
        ({"validation": None, "train": Endless()}, "give Task a validation set"),
        ({"step": lambda model, batch: {"loss": step(model, batch)}}, "step must return a tensor"),
        ({"step": lambda model, b: (model(b[0])[:, :1] - b[1]).square().mean()}, r"shapes \(8, 1\) and \(8,\)"),
        ({"step": None, "loss": Temperature()}, 'parameter "scale" that is not the model'),
        ({"step": lambda m, b, t=Temperature(): t(m(b[0]), b[1])}, "not the model's"),  # noqa: B008
        ({"step": lambda model, batch: sys.exit()}, "SystemExit"),
        ({"groups": lambda model: [{"params": model[0].parameters()}]}, 'leaves out "2.weight"'),
        ({"groups": lambda model: [{"params": model.parameters(), "lr": 1}]}, "lr_scale"),
        ({"groups": lambda model: model.parameters()}, "list of dicts"),
        ({"clip": 0}, "above 0"),
        ({"accumulate": 0.5}, "number of batches"),
        ({"autocast": True}, "torch.bfloat16"),
        ({"metric": "accuracy"}, "give Task a function"),
        ({"train": lambda: BATCHES[0]}, "function of the batch size"),
        ({"train": iter(())}, "empty"),
        (
            {"model": lambda: Masked(6, 3), "step": None, "loss": functional.cross_entropy, "validation": None}
            | {"train": {"ids": X, "types": X * 0, "mask": X * 0 + 1, "labels": Y}},
            r"keys \(ids, types, mask\) do not fit",
        ),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        workload_for(task_of(**changes), steps=5)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"train": Endless()}, {}, "--steps"),
        ({}, {"batch_size": 4}, "its own batches, of 8"),
        ({}, {"split_by": "blocks"}, "nothing is split"),
        ({}, {"split_by": "time"}, "random or blocks"),
        ({}, {"steps": 3, "epochs": 3}, "leave one out"),
    ],
)
def test_options_that_do_not_fit_the_data_are_named(changes, options, message):
    with pytest.raises(InputError, match=message):
        schuss.compare(task_of(**changes), **options)


class Moody(nn.Module):
    def __init__(self, mood):
        super().__init__()
        self.mood, self.gain = mood, nn.Parameter(torch.ones(12))
        self.register_buffer("mean", torch.zeros(12))
        if mood == "hooked":
            self.gain.register_hook(lambda gradient: gradient.clamp(-100, 100))

    def forward(self, x):
        if self.training and self.mood == "assigns":
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0).detach()
        if self.training and self.mood == "updates":
            self.mean.mul_(0.9).add_(0.1 * x.mean(0).detach())
        return self.gain * (x if self.training else x - self.mean)


@pytest.mark.parametrize("mood", ["calm", "updates", "assigns", "hooked"])
def test_a_model_is_stacked_only_if_the_stack_follows_it(mood):
    workload = workload_for(task_of(model=lambda: mlp(Moody(mood))), steps=STEPS)
    groups = workload.groups([run_of(lr=at / 100) for at in range(1, 10)], Device())
    assert len(groups) == (1 if mood in ("calm", "updates") else 9)


def test_a_schedule_that_counts_steps_is_run_to_its_end():
    def plan_of(schedule):
        task = Task(mlp, functional.cross_entropy, (X.repeat(20, 1), Y.repeat(20)), schedule=schedule)
        workload = workload_for(task, split_by="random")
        return workload, plan_for(Options(), workload.cost, True)

    assert plan_of(lambda step, steps: 1 - step / steps)[1].race_steps
    workload, plan = plan_of(lambda step, steps: 1e-4 if step < 300 else min(1, step / 500))
    assert (plan.training.max_steps, plan.race_steps) == (None, None)
    wild, calm = (
        workload.train([Run(find("sgd"), (("lr", lr),), 0, 0, False, Training(20, patience=2))])[0] for lr in (1e3, 0.1)
    )
    assert min(wild.steps, calm.steps) > 500
    assert calm.validation_loss < 0.5 < wild.validation_loss


@pytest.mark.parametrize(
    "entry",
    [
        ThirdParty(pytorch_optimizer.SAM, {"lr": (0.01, 1)}, base_optimizer=torch.optim.SGD, momentum=0.5),
        ThirdParty(pytorch_optimizer.SophiaH),
    ],
    ids=repr,
)
def test_optimizers_that_need_a_closure_or_a_graph_learn(entry):
    assert outcome_of(task_of(), run_of(entry, 0.3, steps=40)).test_score < 0.7


def test_a_list_of_inputs_and_targets_of_one_shape_is_no_list_of_batches():
    def loss_of(train):
        return outcome_of(Task(lambda: mlp(outputs=6), functional.mse_loss, train, validation=[HELD, -HELD])).test_score

    assert loss_of([X, -X]) == loss_of((X, -X))


def test_a_list_of_rows_is_a_dataset_and_keeps_its_need_for_gradients():
    def slope(model, x):
        return (torch.autograd.grad(model(x).sum(), x, create_graph=True)[0] - 1).square().mean()

    rows = Task(language_model, step=next_token, train=list(TOKENS), validation=list(TOKENS[:9]))
    assert outcome_of(rows) == outcome_of(Task(language_model, step=next_token, train=TOKENS, validation=TOKENS[:9]))
    assert outcome_of(Task(mlp, step=slope, train=X.clone().requires_grad_())).test_score < 0.5


def test_pretraining_is_an_argument():
    assert [workload_for(task_of(pretrained=given)).info.pretrained for given in (None, True)] == [False, True]


def test_a_graph_keeps_its_class():
    class Graph(SimpleNamespace):
        def to(self, device):
            return Graph(x=self.x.to(device), y=self.y.to(device))

    def graphs(pairs):
        return DataLoader([Graph(x=x, y=y) for x, y in pairs], None)

    own = lambda model, graph: functional.cross_entropy(model(graph.x), graph.y)  # noqa: E731
    held = zip(HELD.split(30), HELD_Y.split(30), strict=True)
    found = outcome_of(task_of(step=own, train=graphs(BATCHES), validation=graphs(held)), run_of(size=1))
    assert found.test_score == pytest.approx(plain_loop(), rel=1e-5)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize("form", ["windows", "tensor", "dataset", "function"])
def test_a_token_file_larger_than_memory_is_neither_scanned_nor_copied(form, tmp_path, monkeypatch):
    monkeypatch.setattr("schuss.tasks.modules._HELD_OUT_ROWS", 100)
    with open(tmp_path / "tokens", "wb") as file:
        file.truncate(2**40)  # a terabyte of zeros, which takes no room
    tokens = np.memmap(tmp_path / "tokens", np.uint16, "r")
    windows = np.lib.stride_tricks.sliding_window_view(tokens, 9)

    class Windows(Dataset):
        def __len__(self):
            return len(windows)

        def __getitem__(self, i):
            return torch.from_numpy(windows[i].astype(np.int64))

    def draw(size):
        return windows[np.random.randint(len(windows), size=size)]

    data = {"windows": windows, "tensor": torch.from_numpy(tokens).view(-1, 8), "dataset": Windows(), "function": draw}
    own = lambda model, rows: functional.cross_entropy(model(rows[:, :-1]).mT, rows[:, 1:])  # noqa: E731
    task = Task(language_model, step=own, train=data[form], validation=draw if form == "function" else None)
    packed = pack(workload_for(task, steps=STEPS))
    assert len(packed.payload) + sum(array.nbytes for array in packed.arrays) < 10**6
    [outcome] = packed.unpack().train([run_of()])
    assert (outcome.error, outcome.test_score < 0.5) == (None, True)


def test_the_result_is_the_whole_recipe():
    def groups(model):
        return [{"params": model[0].parameters(), "lr_scale": 0.5}, {"params": model[1:].parameters()}]

    result = schuss.compare(
        task_of(groups=groups, clip=0.5), optimizers="adamw", steps=STEPS, splits=2, seeds=1, jobs=1
    )
    found, names = result.to_dict()["recommendation"], {"schuss": schuss, "groups": groups, "model": mlp()}
    exec(found["code"], names)
    loaded = schuss.load(result.folder).optimizer(mlp(), groups=groups)
    for optimizer in (result.optimizer(mlp()), names["optimizer"], loaded):
        recipe = [(group["peak_lr"], group["clip"], vars(group["schedule"])) for group in optimizer.param_groups]
        assert recipe == [(found["params"]["lr"] * scale, 0.5, found["params"]["schedule"]) for scale in (0.5, 1)]
    assert found["params"]["schedule"]["steps"] == STEPS
    assert result.optimizer(mlp(), steps=99).param_groups[0]["schedule"].steps == 99
    assert "validation loss" in repr(result)
    with pytest.raises(InputError, match="groups="):
        schuss.load(result.folder).optimizer(mlp())
