"""The manual's equations, translated from their LaTeX to NumPy, are an oracle for every optimizer."""

import re
from collections import defaultdict
from functools import reduce
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import schuss
from schuss.rules.catalogue import CATALOGUE

PAGE = (Path(__file__).parents[2] / "docs" / "equations.md").read_text(encoding="utf-8")
SECTIONS = {title.strip("`"): text for title, text in re.findall(r"^### (.+)\n((?:(?!#).*\n)*)", PAGE, re.M)}

# Each setting has a value of its own, so that no two can be swapped, and the symbols that the page gives it.
SETTINGS = {
    "lr": (0.03, "alpha"),
    "momentum": (0.7, "mu"),
    "betas": ((0.8, 0.95, 0.97), "beta_1 beta_2 beta_3"),
    "eps": (0.02, "epsilon"),
    "weight_decay": (0.2, "lambda_"),
    "p": (2.4, "p"),
    "p_rate": (0.15, "kappa"),
    "p_limit": (3.1, "L"),
    "p_decay": (0.6, "gamma"),
    "lr_decay": (0.1, "d"),
    "rho": (0.85, "rho"),
    "alpha": (0.75, "rho a"),
    "momentum_decay": (0.9, "psi"),
    "ema_decay": (0.65, "tau"),
    "warmup_steps": (4, "T"),
    "r": (0.5, "r"),
    "weight_lr_power": (1.5, "q"),
    "ns_steps": (3, "k"),
    "ns_coefficients": ((3.0, -4.0, 1.9), "a b c"),
}
FUNCTIONS = {
    "abs": np.abs,
    "frac": lambda top: lambda bottom: top / bottom,
    "ln": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "norm": np.linalg.norm,
    "sign": np.sign,
    "sqrt": np.sqrt,
}
SPELLINGS = {
    r"\\(?:left|right|cdot|,)|&": " ",
    r"\\operatorname\{(\w+)\}": r"\\\1",
    r"\\hat\{(\w)\}": r"\1_hat",
    r"\\lambda": r"\\lambda_",
    r"\\lvert": r"\\abs(",
    r"\\lVert": r"\\norm(",
    r"\\r[vV]ert|\]": ")",
    r"\[": "(",
    r"\\gets": "=",
    r"\\ge\b": ">=",
    r"\^\\top": ".T",
    r"N\^k": "N_k",
}


def python_of(equation):
    for latex, plain in SPELLINGS.items():
        equation = re.sub(latex, plain, equation)
    tokens = re.findall(r"\.T|>=|\\[a-zA-Z]+(?:_\d?)?|[a-zA-Z](?:_\w+)?|[\d.]+|\S", equation)
    tokens = [token.lstrip("\\") for token in tokens]
    code = tokens[0]
    for before, token in pairwise(tokens):
        ends_operand = re.match(r"[\w)}.]", before) and before not in {*FUNCTIONS, "C", "R", "D", "N", "N_k"}
        code += "*" * bool(ends_operand and re.match(r"[\w(]", token)) + token
    code = code.translate(str.maketrans({"{": "(", "}": ")", "^": "**"}))
    return re.sub(r"^(\w)\((\w)\)=", r"\1=lambda \2:", code)


def equations_of(title):
    blocks = re.findall(r"```math\n(.*?)```", re.sub(r"\\(begin|end)\{aligned\}", "", SECTIONS[title]), re.S)
    return [python_of(each) for block in blocks for each in re.split(r"\\\\|, \\qquad", block)]


def titles_of(name):
    """The sections that make up an optimizer, as the page's text says."""
    decoupled = name in ("adamw", "adamw-ema", "muon", "lion", "ademamix")
    prefix, base = re.fullmatch(r"(abs-|lp-|lada-|exp-)?(.+)", name).groups()
    averages = base in ("adam", "nadam", "amsgrad", "namsgrad", "adamw", "adamw-ema", "ademamix")
    return [
        *([] if name == "schedule-free" else ["Decoupled" if decoupled else "Coupled"]),
        prefix or "No prefix",
        *(["Adam's averages"] if averages else []),
        "adam" if base == "adamw" else base,
    ]


def settings_of(name):
    defaults = CATALOGUE[name].defaults
    chosen = {key: value for key, (value, _) in SETTINGS.items() if key in defaults}
    if name == "sgd":
        del chosen["momentum"]
    return chosen | ({"betas": chosen["betas"][: len(defaults["betas"])]} if "betas" in chosen else {})


def symbols_of(settings):
    symbols = defaultdict(float, FUNCTIONS, e=np.e)
    for key, value in settings.items():
        names = SETTINGS[key][1].split()
        symbols.update(zip(names, value if isinstance(value, tuple) else [value] * len(names), strict=False))
    symbols["N_k"] = lambda matrix: reduce(lambda each, _: symbols["N"](each), range(symbols["k"]), matrix)
    return symbols


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("name", CATALOGUE)
def test_the_equations_give_the_optimizers_steps(name):
    array = np.matrix if name == "muon" else np.array  # whose `*` is the matrix product
    start, *gradients = np.random.default_rng(0).normal(size=(9, 5, 3))
    weight = torch.nn.Parameter(torch.tensor(start))
    optimizer = schuss.optim.create(name, [weight], **settings_of(name))
    symbols, v_0 = symbols_of(settings_of(name)), float(name.startswith("exp-"))
    symbols.update(w=array(start), x=start, z=start, v=v_0, u=v_0, P=1.0, M=1e-8, i=5, j=3)
    code = "\n".join(equation for title in titles_of(name) for equation in equations_of(title))

    for t, gradient in enumerate(gradients, 1):
        symbols.update(t=t, g=array(gradient))
        exec(code, symbols, symbols)
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        np.testing.assert_allclose(weight.detach().numpy() - start, symbols["w"] - start, rtol=1e-8)
    optimizer.eval()
    np.testing.assert_allclose(weight.detach(), symbols["x" if CATALOGUE[name].evaluate else "w"], rtol=1e-8)
