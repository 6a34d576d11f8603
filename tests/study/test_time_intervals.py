"""Intervals over splits by time, whose test periods overlap far more than random test rows do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import schuss
from schuss.data.tables import draw_split, load_table
from schuss.study.intervals import paired_interval
from schuss.study.verdict import judge

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"]).assign(day=np.arange(300))


@pytest.mark.parametrize(("splits", "comparisons"), [(5, 1), (10, 1), (10, 14)])
def test_equal_optimizers_are_rarely_told_apart(splits, comparisons):
    """The worst case: two models differ by chance on each row, and no luck of training hides the shared rows."""
    table, rng = load_table(FRAME, target="y", time="day"), np.random.default_rng(1)
    on_rows = rng.normal(size=(4000, 300))
    differences = np.transpose([on_rows[:, draw_split(table, 0, at).test].mean(axis=1) for at in range(splits)])

    def errors(chronological):
        intervals = [
            paired_interval(each, comparisons, "periods" if chronological else "splits") for each in differences
        ]
        return comparisons * np.mean([not each.low <= 0 <= each.high for each in intervals])

    assert errors(True) < 0.05 < errors(False)


def test_a_study_by_time_gets_those_intervals():
    study = schuss.compare(FRAME, "y", time="day", optimizers="sgd", trials=1, splits=3, seeds=1, epochs=2).study
    random = replace(study, source=None, info=replace(study.info, chronological=False))
    assert judge(study).resolution == pytest.approx(2**0.5 * judge(random).resolution)
    assert judge(study).resolution == judge(replace(study, source=None)).resolution
