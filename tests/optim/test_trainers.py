"""Lightning and the Hugging Face Trainer, each stopped midway and resumed."""

from importlib import import_module

import pytest
import torch
from optimizing import assert_equal
from torch import nn

import schuss

pytestmark = pytest.mark.slow


def test_lightning(name, tmp_path):
    import lightning

    rows = torch.randn(32, 4, generator=torch.Generator().manual_seed(0))

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.net = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1))

        def training_step(self, x):
            return (self.net(x)[:, 0] - x.sum(1)).square().mean()

        def configure_optimizers(self):
            # Without a bias correction, exp-rmsprop's first steps are 100 times its rate.
            optimizer = schuss.optim.create(name, self, **({"lr": 1e-3} if name == "exp-rmsprop" else {}))
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]

    def fit(epochs, checkpoint=None):
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
        trainer, model = lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet), Model()
        trainer.fit(model, torch.utils.data.DataLoader(rows, 8), ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return model

    fit(2)
    resumed = fit(4, tmp_path / "2.ckpt")
    assert_equal(resumed.state_dict(), fit(4).state_dict())
    assert resumed.training_step(rows) < Model().training_step(rows)


def test_the_hugging_face_trainer(name, tmp_path):
    import transformers

    tokens = torch.randint(20, (16, 6), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row, "labels": row} for row in tokens]

    def train(folder, checkpoint=None):
        torch.manual_seed(0)
        config = transformers.GPT2Config(
            vocab_size=20, n_positions=6, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
        )
        model = transformers.GPT2LMHeadModel(config)
        arguments = transformers.TrainingArguments(
            tmp_path / folder, max_steps=8, save_steps=4, eval_strategy="steps", eval_steps=4, warmup_steps=2,
            per_device_train_batch_size=4, use_cpu=True, report_to=[], disable_tqdm=True,
        )  # fmt: skip
        optimizers = (schuss.optim.create(name, model), None)
        trainer = transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, optimizers=optimizers)
        before = trainer.evaluate()["eval_loss"]
        trainer.train(checkpoint)
        assert trainer.evaluate()["eval_loss"] < before
        return model.state_dict()

    whole = train("whole")
    assert_equal(train("resumed", str(tmp_path / "whole" / "checkpoint-4")), whole)


def test_accelerate_sees_a_skipped_step_and_holds_the_schedule(name):
    from accelerate import Accelerator
    from accelerate.optimizer import AcceleratedOptimizer
    from accelerate.scheduler import AcceleratedScheduler

    Accelerator(cpu=True)
    weight, scaler = nn.Parameter(torch.ones(3)), torch.amp.GradScaler("cpu")
    inner = schuss.optim.create(name, [weight], lr=0.5)
    optimizer = AcceleratedOptimizer(inner, scaler=scaler)
    scheduler, seen = AcceleratedScheduler(torch.optim.lr_scheduler.ExponentialLR(inner, 0.5), optimizer), []
    for factor in (1.0, torch.inf, 1.0):
        optimizer.zero_grad()
        scaler.scale(weight.sum() * factor).backward()
        optimizer.step()
        scheduler.step()
        seen.append((optimizer.step_was_skipped, inner.param_groups[0]["lr"]))
    assert seen == [(False, 0.25), (True, 0.25), (False, 0.125)]


X = torch.randn(32, 4, generator=torch.Generator().manual_seed(0))
Y = X.sum(1, keepdim=True)
averaging = pytest.mark.parametrize(
    ("rule", "norm"), [("adamw-ema", False), ("schedule-free", False), ("adamw-ema", True), ("schedule-free", True)]
)


def network(norm):
    """Its second batch norm is frozen, so training depends on those statistics."""

    class Frozen(nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    torch.manual_seed(0)
    norms = [nn.BatchNorm1d(8), Frozen(8).eval()] if norm else []
    return nn.Sequential(nn.Linear(4, 8), *norms, nn.ReLU(), nn.Linear(8, 1))


def by_hand(rule, norm, order):
    """The evaluation weights after each step of a plain loop, and their loss."""
    net, found = network(norm), {}
    optimizer = schuss.optim.create(rule, net, lr=0.05)
    for step, rows in enumerate(order, 1):
        optimizer.zero_grad()
        nn.functional.mse_loss(net.train()(X[rows]), Y[rows]).backward()
        optimizer.step()
        with optimizer.evaluation(net, X.split(16)):
            weights = {f"net.{key}": value.clone() for key, value in net.state_dict().items()}
            found[step] = weights, nn.functional.mse_loss(net.eval()(X), Y).item()
    return found


def lightning_fit(folder, rule, norm, checkpoint=None, package="lightning.pytorch", hooks=None, **options):
    lightning = import_module(package)

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = network(norm)

        def forward(self, x):
            return self.net(x)

        def training_step(self, rows):
            return nn.functional.mse_loss(self(X[rows]), Y[rows])

        def validation_step(self, rows):
            self.log("loss", self.training_step(rows), batch_size=len(rows))

        def configure_optimizers(self):
            return schuss.optim.create(rule, self, lr=0.05)

    saving = lightning.callbacks.ModelCheckpoint
    best = saving(folder, "best", monitor="loss")
    callbacks = [
        best,
        saving(folder, "{step}", save_top_k=-1, every_n_train_steps=2),
        saving(folder, "weights-{step}", save_top_k=-1, every_n_train_steps=3, save_weights_only=True),
        schuss.lightning.AveragedWeights(iter(X.split(16)) if norm else None),
    ]
    quiet = dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False)
    trainer = lightning.Trainer(max_epochs=3, accelerator="cpu", callbacks=callbacks, **quiet, **options)
    # Lightning restarts the loader when it resumes within an epoch, so all batches are the same.
    batches = torch.utils.data.DataLoader([torch.arange(8)] * 4, None)
    model = type("Hooked", (Model,), hooks or {})()
    trainer.fit(model, batches, torch.utils.data.DataLoader(range(32), 32), ckpt_path=checkpoint)
    return model, best


@averaging
@pytest.mark.parametrize("options", [{}, {"val_check_interval": 3, "package": "pytorch_lightning"}], ids=str)
def test_lightning_saves_what_it_scored_and_resumes(rule, norm, options, tmp_path):
    expected = by_hand(rule, norm, [slice(8)] * 12)
    model, best = lightning_fit(tmp_path, rule, norm, **options)
    assert_equal(model.state_dict(), expected[12][0])
    paths = list(tmp_path.glob("*.ckpt"))
    assert len(paths) == 1 + 6 + 4
    for saved in map(torch.load, paths):
        assert_equal(saved["state_dict"], expected[saved["global_step"]][0])
    assert best.best_model_score.item() == pytest.approx(expected[torch.load(best.best_model_path)["global_step"]][1])
    for name in ("step=6", "best"):
        resumed, _ = lightning_fit(tmp_path / name, rule, norm, tmp_path / f"{name}.ckpt", **options)
        assert_equal(resumed.state_dict(), model.state_dict())


@pytest.mark.parametrize(
    "optimizer", [lambda self: self.trainer.optimizers[0], lambda self: self.optimizers()], ids=["bare", "wrapped"]
)
def test_lightning_modules_may_also_switch_by_themselves(optimizer, tmp_path):
    hooks = {
        "on_validation_start": lambda self: optimizer(self).eval(),
        "on_validation_end": lambda self: optimizer(self).train(),
    }
    model, best = lightning_fit(tmp_path, "schedule-free", True, hooks=hooks)
    expected, saved = by_hand("schedule-free", True, [slice(8)] * 12), torch.load(best.best_model_path)
    assert_equal(model.state_dict(), expected[12][0])
    assert_equal(saved["state_dict"], expected[saved["global_step"]][0])


def hugging_face_trainer(folder, rule, norm, batches=X.split(16), **options):  # noqa: B008
    import transformers

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = network(norm)

        def forward(self, x, labels=None):
            return {"loss": nn.functional.mse_loss(self.net(x), Y[: len(x)] if labels is None else labels)}

    class SavesOnce(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save |= state.global_step == 5

    arguments = transformers.TrainingArguments(
        folder, max_steps=11, per_device_train_batch_size=8, per_device_eval_batch_size=32, max_grad_norm=0,
        lr_scheduler_type="constant", train_sampling_strategy="sequential", use_cpu=True, report_to=[],
        disable_tqdm=True, **options,
    )  # fmt: skip
    model, rows = Model(), [{"x": x, "labels": y} for x, y in zip(X, Y, strict=True)]
    return transformers.Trainer(
        model,
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        optimizers=(schuss.optim.create(rule, model, lr=0.05), None),
        callbacks=[schuss.transformers.AveragedWeights(batches), SavesOnce()],
    )


@averaging
@pytest.mark.parametrize(
    "options",
    [
        {"save_strategy": "no"},
        {"save_steps": 2, "eval_strategy": "steps", "eval_steps": 3},
        {"save_strategy": "epoch", "eval_strategy": "epoch", "load_best_model_at_end": True, "greater_is_better": True},
    ],
    ids=["at the end", "by steps", "the best"],
)
def test_the_hugging_face_trainer_saves_what_it_scored_and_resumes(rule, norm, options, tmp_path):
    from safetensors.torch import load_file

    expected = by_hand(rule, norm, torch.arange(32).split(8) * 3)
    trainer = hugging_face_trainer(tmp_path, rule, norm, **options)
    trainer.train()
    trainer.save_model()
    logged = {each["step"]: each["eval_loss"] for each in trainer.state.log_history if "eval_loss" in each}
    assert logged == pytest.approx({step: expected[step][1] for step in logged})
    weights, loss = expected[4 if "load_best_model_at_end" in options else 11]
    assert_equal(load_file(tmp_path / "model.safetensors"), weights)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(loss)
    folders = list(tmp_path.glob("checkpoint-*"))
    assert tmp_path / "checkpoint-5" in folders
    for folder in folders:
        step = int(folder.name.partition("-")[2])
        assert_equal(load_file(folder / "model.safetensors"), expected[step][0])
        if step < 11:
            resumed = hugging_face_trainer(tmp_path / "resumed", rule, norm, save_strategy="no")
            resumed.train(str(folder))
            assert_equal(resumed.model.state_dict(), expected[11][0])


def test_batch_norm_needs_batches_only_if_the_weights_are_averaged(tmp_path):
    assert hugging_face_trainer(tmp_path, "adamw", True, None).train().global_step == 11
    trainer = hugging_face_trainer(tmp_path, "adamw-ema", True, None)
    with pytest.raises(schuss.InputError, match=r"AveragedWeights\(batches\)"):
        trainer.train()
    assert trainer.state.global_step == 0
