"""Rows that depend on their neighbours are split in blocks with gaps, and no others are."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine
from torch import nn

import schuss
from schuss.data.dependence import dependent_rows
from schuss.data.splits import longest_gap, split_examples, split_in_stretches
from schuss.engines.training import Training
from schuss.rules.catalogue import find
from schuss.tasks.loading import workload_for
from schuss.tasks.runs import Run


def gap_of(x, y=None):
    return dependent_rows(len(x), lambda rows: [x[rows]], y, y is not None and y.dtype.kind == "i")


@pytest.mark.parametrize("stride", [1, 4])
@pytest.mark.parametrize("kind", ["noise", "tokens", "walk", "channels"])
def test_windows_that_overlap_are_kept_apart(kind, stride):
    random = np.random.default_rng(0)
    series = {"tokens": random.integers(50, size=(8000, 1)), "channels": random.normal(size=(8000, 3))}
    series = series.get(kind, random.normal(size=(8000, 1)))
    windows = sliding_window_view(series.cumsum(0) if kind == "walk" else series, 33, 0)[::stride]
    assert gap_of(windows[..., :32].copy(), windows[:, 0, 32].copy()) >= 0.8 * 32 / stride


def test_subjects_and_slow_series_are_kept_apart():
    random = np.random.default_rng(0)
    who = np.repeat(np.arange(60), 30)
    x = random.normal(size=(60, 5))[who] + 0.3 * random.normal(size=(1800, 5))
    assert gap_of(x, random.normal(size=60)[who]) >= 15
    assert gap_of(x, random.integers(3, size=60)[who]) >= 15
    assert gap_of(x) >= 15


@pytest.mark.parametrize("load", [load_breast_cancer, load_diabetes, load_digits, load_iris, load_wine])
def test_independent_rows_are_not_even_when_sorted_by_their_target(load):
    x, y = load(return_X_y=True)
    for seed in range(5):
        shuffled = np.random.default_rng(seed).permutation(len(y))
        by_target = shuffled[np.argsort(y[shuffled], kind="stable")]
        assert [gap_of(x[rows], y[rows]) for rows in (shuffled, by_target)] == [0, 0]


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(10, 3000), st.floats(0, 1), st.integers(0, 99), st.booleans())
def test_parts_are_never_empty_and_lie_a_gap_apart(rows, share, index, has_test):
    gap = int(share * longest_gap(rows))
    split = split_examples(rows, None, has_test, 0, index, gap)
    parts = [split.train, split.validation, split.test][: 3 - has_test]
    assert len(split.train) >= 0.35 * rows
    for at, part in enumerate(parts):
        assert all(abs(part[:, None] - other).min() > gap for other in parts[:at])
    stretches = sorted(vars(split_in_stretches(10**12, True, 0, index, 99)).values(), key=lambda part: part.start)
    assert [later.start - part.stop for part, later in pairwise(stretches)] == [99, 99]


def test_no_skill_is_found_in_a_random_walk():
    walk = torch.randn(1035, 4, generator=torch.Generator().manual_seed(1)).cumsum(0).unfold(0, 36, 1)
    x, y = walk[:, :, :16].flatten(1), (walk[:, 0, -1] - walk[:, 0, 15])[:, None] / 20**0.5

    def model():
        return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))

    def skill(way):
        workload = workload_for(schuss.Task(model, nn.MSELoss(), (x / x.std(), y)), split_by=way)
        runs = [Run(find("adam"), (("lr", 0.005),), split, 0, True, Training(25)) for split in range(3)]
        scores = [
            (workload.train([run])[0].test_score, workload.baselines(run.split)["constant"].value) for run in runs
        ]
        return 1 - np.divide(*np.sum(scores, 0)), workload.info.notes

    (leaked, no_notes), (honest, [note]) = skill("random"), skill(None)
    assert (leaked > 0.4, honest < 0.1, no_notes) == (True, True, ())
    assert "--split-by random" in note
