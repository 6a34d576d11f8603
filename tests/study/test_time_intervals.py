"""Intervals over splits by time, whose test periods overlap far more than random test rows do."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import schuss
from schuss.data.tables import draw_split, load_table
from schuss.study.intervals import Scale, Scores
from schuss.study.verdict import judge
from schuss.tasks.outcomes import score_of

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 2)), columns=["x", "y"]).assign(day=np.arange(300))


@pytest.mark.parametrize(("splits", "comparisons"), [(5, 1), (10, 1), (10, 14)])
def test_equal_optimizers_are_rarely_told_apart(splits, comparisons):
    """The worst case: two models differ by chance on each row, and no luck of training hides the shared rows."""
    table, rng = load_table(FRAME, target="y", time="day"), np.random.default_rng(1)
    tests, scale, errors = [draw_split(table, 0, at).test for at in range(splits)], Scale("periods", True), 0
    for differences in rng.normal(size=(1000, 300)):
        ours = Scores.of([[score_of(1 + differences[rows], table.division.clusters[rows])] for rows in tests])
        low, _, high = scale.gain(ours, Scores(np.ones(splits), 0 * ours.influence), comparisons)
        errors += not low <= 0 <= high
    assert comparisons * errors / 1000 < 0.05


def test_a_study_by_time_gets_those_intervals():
    study = schuss.compare(FRAME, "y", time="day", optimizers="sgd", trials=1, splits=3, seeds=1, epochs=2).study
    random = replace(study, source=None, info=replace(study.info, chronological=False))
    assert judge(study).resolution > judge(random).resolution
    assert judge(study).resolution == judge(replace(study, source=None)).resolution
