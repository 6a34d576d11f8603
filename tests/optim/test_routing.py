"""Which weights a matrix rule orthogonalises."""

import copy
import io
from pathlib import Path

import pytest
import torch
from optimizing import assert_equal, assert_same_moves, build, parameters, take_steps
from torch import nn
from torch.nn.utils import parametrizations

import schuss
from schuss.optim.routing import routes
from schuss.rules.catalogue import CATALOGUE

MATRIX_RULES = [name for name, rule in CATALOGUE.items() if rule.matrices]


def routed(model):
    found = routes(model)
    return {name: found[weight] for name, weight in model.named_parameters() if found[weight]}


def bare(**shapes):
    return nn.ParameterDict({name: torch.randn(shape) for name, shape in shapes.items()})


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.positions = nn.Parameter(torch.zeros(1, 5, 8))
        self.embedding, self.convolution = nn.Embedding(10, 8), nn.Conv2d(2, 3, 3)
        self.lstm, self.attention = nn.LSTM(8, 8), nn.MultiheadAttention(8, 2, add_bias_kv=True)
        self.norm, self.last, self.head = nn.LayerNorm((5, 8)), nn.Linear(1, 8), nn.Linear(8, 10)


@pytest.mark.parametrize("tied", [False, True])
def test_hidden_matrices_leave_out_embeddings_vectors_and_the_head(tied):
    model = Mixed()
    if tied:
        model.head.weight = model.embedding.weight
    assert routed(model).keys() == {
        "convolution.weight", "lstm.weight_ih_l0", "lstm.weight_hh_l0",
        "attention.in_proj_weight", "attention.out_proj.weight", "last.weight",
    }  # fmt: skip


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (parametrizations.weight_norm, "parametrizations.weight.original1"),
        (parametrizations.spectral_norm, "parametrizations.weight.original"),
        (parametrizations.orthogonal, "parametrizations.weight.original"),
        (nn.utils.weight_norm, "weight_v"),
        (nn.utils.spectral_norm, "weight_orig"),
    ],
)
def test_a_parametrised_layer_is_routed_as_the_layer(wrap, name):
    layers = nn.Embedding(9, 4), nn.Linear(4, 4), nn.Conv1d(4, 4, 9), nn.Linear(4, 3)
    assert routed(nn.Sequential(*map(wrap, layers))) == {f"1.{name}": True, f"2.{name}": True}


def test_bare_parameters_are_matrices_stacks_or_tables():
    matrices = bare(w1=(4, 6), in_proj=(6, 4), kernel=(4, 4, 3), weight=(4, 2, 3, 3))
    stacks = bare(gate_up_proj=(4, 16, 8), experts=(2, 4, 4))
    tables = bare(pos_embed=(5, 8), cls_token=(1, 1, 8), relative_bias_table=(9, 2), scale=(1, 8, 1, 1), A_log=(8, 4))
    assert routed(nn.Sequential(matrices, stacks, tables, nn.Linear(4, 2))) == {
        **{f"0.{name}": True for name in matrices},
        **{f"1.{name}": "stacked" for name in stacks},
    }


@pytest.mark.slow
def test_most_of_a_mixture_of_experts_is_orthogonalised():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 2}
    model = transformers.MixtralForCausalLM(transformers.MixtralConfig(vocab_size=20, num_hidden_layers=2, **sizes))
    others = {name for name, weight in model.named_parameters() if weight.ndim > 1} - routed(model).keys()
    assert others == {"model.embed_tokens.weight", "lm_head.weight"}


@pytest.mark.parametrize("backend", ["fused", "plain"])
@pytest.mark.parametrize("name", MATRIX_RULES)
def test_each_matrix_of_a_stack_is_updated_as_if_alone(name, backend):
    stacks = parameters([(3, 5, 4), (3, 5, 4)], torch.float64)
    matrices = [matrix.detach().clone() for stack in stacks for matrix in stack]
    together = schuss.optim.create(name, [{"params": stacks, "use_muon": "stacked"}], clip=1.0, ema_decay=0.5)
    together.backend, apart = backend, schuss.optim.create(name, matrices, clip=1.0, ema_decay=0.5)
    for step in range(3):
        together.load_state_dict(together.state_dict())
        take_steps(stacks, together, [step])
        for matrix, gradient in zip(matrices, torch.cat([stack.grad for stack in stacks]), strict=True):
            matrix.grad = gradient
        apart.step()
    for optimizer in (together, apart):
        optimizer.eval()
    assert_same_moves(stacks, matrices, parameters([(3, 5, 4), (3, 5, 4)]), 1e-9)


def test_muon_takes_a_convolution_as_a_matrix_and_gives_the_head_to_adamw():
    model = nn.Sequential(nn.Conv2d(2, 3, 3, bias=False), nn.Linear(3, 2, bias=False)).double()
    start = [weight.detach().clone() for weight in model.parameters()]
    matrix, head = start[0].flatten(1).clone(), start[1].clone()
    take_steps(list(model.parameters()), schuss.optim.Muon(model), 3)
    take_steps([matrix], schuss.optim.Muon([matrix]), 3)
    take_steps([head], torch.optim.AdamW([head], weight_decay=0.1), 3)
    assert_same_moves(list(model.parameters()), [matrix, head], start, 1e-10)


@pytest.mark.parametrize("name", MATRIX_RULES)
def test_the_other_weights_rate_follows_a_scheduler(name):
    def run(groups, **settings):
        optimizer = schuss.optim.create(name, groups, lr=0.02, **settings)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        for step in range(3):
            take_steps([weight for group in optimizer.param_groups for weight in group["params"]], optimizer, [step])
            scheduler.step()

    ours, theirs = parameters(), parameters()
    run(ours, adamw_lr=3e-4)
    run([{"params": theirs[::2]}, {"params": theirs[1:2], "lr": 3e-4}])
    assert_equal(ours, theirs)


def test_the_other_weights_rate_survives_a_checkpoint():
    (weights, optimizer), (others, resumed) = build("muon", lr=0.02, adamw_lr=3e-4), build("muon")
    resumed.load_state_dict(optimizer.state_dict())
    assert_equal(take_steps(others, resumed, 2), take_steps(weights, optimizer, 2))


def normed():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 4), parametrizations.weight_norm(nn.Linear(4, 4)), nn.Linear(4, 4))


def test_the_repr_shows_the_routing():
    assert repr(schuss.optim.Muon(normed())).splitlines()[-3:-1] == [
        "Hidden matrices: 0.weight [4, 4], 1.parametrizations.weight.original1 [4, 4]",
        "Other weights: 0.bias [4], 1.bias [4], 1.parametrizations.weight.original0 [4, 1], "
        "2.weight [4, 4], 2.bias [4]",
    ]
    assert "Hidden matrices: [5, 7], [3, 2, 2, 2]" in repr(build("muon")[1])


def with_another_head(model):
    model.get_output_embeddings = lambda: model[0]  # the groups' sizes stay, and their members change
    return model


@pytest.mark.parametrize("saved", [lambda model: model, with_another_head, nn.Module.parameters])
@pytest.mark.parametrize("loaded", [lambda model: model, with_another_head, nn.Module.parameters])
def test_a_checkpoint_restores_its_routing(saved, loaded):
    model = normed()
    optimizer = schuss.optim.Muon(saved(model))
    take_steps(list(model.parameters()), optimizer, 2)
    (other := normed()).load_state_dict(model.state_dict())
    resumed = schuss.optim.Muon(loaded(other))
    for _ in range(2):  # also through a checkpoint of the resumed optimizer
        torch.save(
            copy.deepcopy(optimizer).state_dict() if not resumed.state else resumed.state_dict(), file := io.BytesIO()
        )
        resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_equal(take_steps(list(other.parameters()), resumed, 2), take_steps(list(model.parameters()), optimizer, 2))


def test_a_checkpoint_of_format_1_goes_on_with_the_routing_of_its_time():
    """The file holds this model's weights and its checkpoint after 2 steps, and the weights 2 steps later."""
    before, checkpoint, after = torch.load(Path(__file__).parents[1] / "fixtures" / "checkpoint-1-routing.pt")
    (model := normed()).load_state_dict(before)
    optimizer, start = schuss.optim.Muon(model), copy.deepcopy(list(model.parameters()))
    optimizer.load_state_dict(checkpoint)
    assert_same_moves(take_steps(list(model.parameters()), optimizer, range(2, 4)), after, start, 1e-3)
    assert "Hidden matrices: 0.weight [4, 4]\n" in repr(optimizer)
