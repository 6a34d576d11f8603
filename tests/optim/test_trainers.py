"""Lightning and the Hugging Face Trainer, each stopped midway and resumed."""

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
