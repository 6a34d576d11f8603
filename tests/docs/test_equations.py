"""The manual's equations, translated from their LaTeX to NumPy, are an oracle for every optimizer."""

import re
from collections import defaultdict
from functools import reduce
from itertools import chain, pairwise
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
    "beta2": (0.88, "beta_2"),
    "beta3": (0.93, "beta_3"),
    "shampoo_beta": (0.55, "beta_3"),
    "precondition_frequency": (3, "f"),
    "init_factor": (0.3, "kappa"),
    "gamma": (0.35, "gamma"),
    "beta2_decay": (-0.45, "tau"),
    "d": (1.05, "d"),
    "d0": (0.01, "d_0"),
    "d_coef": (25.0, "c"),
}


def inverse_root(matrix):
    values, vectors = np.linalg.eigh(matrix)
    return vectors * (values / values.sum()).clip(min=1e-6) ** -0.25 @ vectors.T


FUNCTIONS = {
    "abs": np.abs,
    "frac": lambda top: lambda bottom: top / bottom,
    "ln": np.log,
    "max": np.maximum,
    "min": np.minimum,
    "norm": np.linalg.norm,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "sum": np.sum,
    "mean": np.mean,
    "rms": lambda x: np.sqrt(np.mean(x * x)),
    "rows": lambda x: x.mean(axis=1, keepdims=True),
    "columns": lambda x: x.mean(axis=0, keepdims=True),
    "root": inverse_root,
    "eig": lambda x: np.linalg.eigh(x)[1][:, ::-1],
    "qr": lambda x: np.linalg.qr(x)[0],
    "sort": lambda x: np.eye(len(x))[:, np.argsort(-np.diag(x))],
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
    r"\\times": "@",
    r"\\bmod": "%",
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
    """A block that follows "If ...:" applies only then."""
    text = re.sub(r"\\(begin|end)\{aligned\}", "", SECTIONS[title])
    for heading, block in re.findall(r"(?:^If ([^\n]+):\n\n)?```math\n(.*?)```", text, re.S | re.M):
        condition = " and ".join(python_of(each).replace("=", "==") for each in re.findall(r"\$(.+?)\$", heading))
        yield from (f"if {condition or True}: {python_of(each)}" for each in re.split(r"\\\\|, \\qquad", block))


def titles_of(name):
    """The sections that make up an optimizer, as the page's text says."""
    own_decay = name in ("schedule-free", "lamb", "adafactor", "prodigy")
    decoupled = name in ("adamw", "adamw-ema", "lion", "ademamix", "mars", "shampoo") or name.endswith(("muon", "soap"))
    prefix, base = re.fullmatch(r"(abs-|lp-|lada-|exp-)?(.+)", name).groups()
    averages = base in ("adam", "nadam", "amsgrad", "namsgrad", "adamw", "adamw-ema", "ademamix")
    return [
        *([] if own_decay else ["Decoupled" if decoupled else "Coupled"]),
        prefix or "No prefix",
        *(["Adam's averages"] if averages else []),
        *(["Newton-Schulz"] if name.endswith("muon") else []),
        "adam" if base == "adamw" else base,
    ]


def settings_of(name):
    defaults = CATALOGUE[name].defaults
    chosen = {key: value for key, (value, _) in SETTINGS.items() if key in defaults}
    if name == "sgd":
        del chosen["momentum"]
    if name != "adamw-ema":
        chosen.pop("ema_decay", None)
    if name == "adafactor":
        chosen["eps"] = (0.4, 0.95)
    return chosen | ({"betas": chosen["betas"][: len(defaults["betas"])]} if "betas" in chosen else {})


def symbols_of(settings):
    symbols = defaultdict(float, FUNCTIONS, e=np.e)
    for key, value in settings.items():
        names = ["epsilon_1", "epsilon_2"] if key == "eps" and isinstance(value, tuple) else SETTINGS[key][1].split()
        symbols.update(zip(names, value if isinstance(value, tuple) else [value] * len(names), strict=False))
    symbols["N_k"] = lambda matrix: reduce(lambda each, _: symbols["N"](each), range(symbols["k"]), matrix)
    return symbols


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_equations_give_the_optimizers_steps(name):
    start, *gradients = np.random.default_rng(0).normal(size=(9, 4, 3))  # the factors' eigenvectors are unique
    weight = torch.nn.Parameter(torch.tensor(start))
    optimizer = schuss.optim.create(name, [weight], **settings_of(name))
    symbols, v_0 = symbols_of(settings_of(name)), float(name.startswith("exp-"))
    symbols.update(w=start, x=start, z=start, v=v_0, u=v_0, P=1.0, M=1e-8, i=4, j=3)
    code = "\n".join(equation for title in titles_of(name) for equation in equations_of(title))

    for t, gradient in enumerate(gradients, 1):
        symbols.update(t=t, g=gradient)
        exec(code, symbols, symbols)
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        np.testing.assert_allclose(weight.detach().numpy() - start, symbols["w"] - start, rtol=1e-8)
    optimizer.eval()
    np.testing.assert_allclose(weight.detach(), symbols["x" if CATALOGUE[name].evaluate else "w"], rtol=1e-8)


def test_the_equations_of_clipping_and_caution():
    start, *gradients = np.random.default_rng(0).normal(size=(9, 4, 3))
    weight, settings = torch.nn.Parameter(torch.tensor(start)), settings_of("adamw")
    optimizer = schuss.optim.AdamW([weight], clip=3.0, cautious=True, **settings)
    symbols = symbols_of(settings)
    symbols.update(w=start, K=3.0)
    decay, *rule = (list(equations_of(title)) for title in titles_of("adamw"))
    code = "\n".join(chain(equations_of("clip"), decay, ["y = w"], *rule, equations_of("cautious")))

    for t, gradient in enumerate(gradients, 1):
        symbols.update(t=t, g=gradient)
        exec(code, symbols, symbols)
        weight.grad = torch.tensor(gradient)
        optimizer.step()
        np.testing.assert_allclose(weight.detach().numpy() - start, symbols["w"] - start, rtol=1e-8)
