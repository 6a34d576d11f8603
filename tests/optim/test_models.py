"""What optimizers need to know of a whole model: its evaluation weights."""

import copy

import pytest
import torch
from optimizing import assert_equal, assert_same_moves, noise, take_steps
from torch import nn

import schuss
from schuss.rules.catalogue import find

AVERAGING = ["adamw-ema", "schedule-free"]


def trained(name, dtype=torch.float32):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Dropout(), nn.BatchNorm1d(6), nn.Linear(6, 1)).to(dtype)
    optimizer = schuss.optim.create(name, model, lr=0.1)
    take_steps(list(model.parameters()), optimizer, 5)
    return model, optimizer


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_evaluating_does_not_disturb_training(name, dtype):
    (model, optimizer), (other, undisturbed) = trained(name, dtype), trained(name, dtype)
    with optimizer.evaluation(model, [noise((8, 4), dtype=dtype)]):
        assert model[0].weight.equal(other[0].weight) == (find(name).evaluate is None)
    take_steps(list(model.parameters()), optimizer, 2)
    take_steps(list(other.parameters()), undisturbed, 2)
    assert_equal(model.state_dict(), other.state_dict())


def test_the_evaluation_weights_are_those_of_schedule_free_s_authors():
    import schedulefree

    ours, theirs, start = (nn.ParameterList([noise((3, 4), dtype=torch.float64)]) for _ in range(3))
    optimizer, original = schuss.optim.ScheduleFree(ours.parameters()), schedulefree.AdamWScheduleFree(theirs)
    original.train()
    take_steps(ours, optimizer, 9)
    take_steps(theirs, original, 9)
    original.eval()
    with optimizer.evaluation(ours):
        assert_same_moves(ours, theirs, start, 1e-10)


@pytest.mark.parametrize("name", AVERAGING)
def test_a_checkpoint_made_while_evaluating_holds_both_sets_of_weights(name):
    (model, optimizer), (other, resumed) = trained(name), trained(name)
    take_steps(list(model.parameters()), optimizer, 2)
    with optimizer.evaluation(model, ()):
        other.load_state_dict(model.state_dict())
        resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    with pytest.raises(RuntimeError, match=r"optimizer.train\(\)"):
        resumed.step()
    resumed.train()
    assert_equal(take_steps(list(other.parameters()), resumed, 2), take_steps(list(model.parameters()), optimizer, 2))


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (x, None), lambda x: {"input": x}])
@pytest.mark.parametrize("name", AVERAGING)
def test_batch_norm_is_estimated_for_the_evaluation_weights(name, wrap):
    (model, optimizer), rows = trained(name), noise((64, 4))
    with optimizer.evaluation(model, map(wrap, rows.split(32))):
        inputs = model[0](rows).detach().view(2, 32, 6)
        torch.testing.assert_close(model[2].running_mean, inputs.mean((0, 1)))
        torch.testing.assert_close(model[2].running_var, inputs.var(1).mean(0))
    assert (model[1].training, model[2].momentum) == (True, 0.1)


def test_stale_batch_norm_statistics_are_not_used_silently():
    model, optimizer = trained("adamw-ema")
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(schuss.InputError, match="batch-norm"), optimizer.evaluation(model):
        pass
    assert_equal(model.state_dict(), before)
