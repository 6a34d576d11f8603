"""The points table, the three criteria, and the columns of the tables."""

import math

import numpy as np
import pytest

from schuss.papers.courses import Courses
from schuss.papers.elderman.criteria import criteria
from schuss.papers.elderman.entrants import SELECTED
from schuss.papers.elderman.experiments import EXPERIMENTS
from schuss.papers.elderman.points import points, published_points, resampled_points, table_9_1
from schuss.papers.elderman.standings import standings
from schuss.papers.elderman.statistics import with_costs
from schuss.papers.records import Figure, Line, Measurement


def test_the_thesis_s_own_figures_give_table_9_1_except_for_its_errata():
    found = {key: published_points(key) for key in EXPERIMENTS}
    errata = {
        (key, name): found[key][name] for key in found for name in SELECTED if found[key][name] != table_9_1(key)[name]
    }
    assert errata == {("K", "adam"): 8, ("K", "adamax"): 11, ("M", "adam"): 8, ("M", "lada-adam"): 9}
    totals = [sum(column[name] for column in found.values()) for name in ("lp-adam", "lada-adam", "adam")]
    assert totals == [157, 157, 110]


def test_the_data_files_have_the_thesis_s_rows_and_totals():
    assert [len(each.published) for each in EXPERIMENTS.values()] == [*[29] * 6, 14, 14, 12, 17, 12, 12, 12, 12, 13, 12]
    unset = [(key, name) for key, each in EXPERIMENTS.items() for name in each.published if name not in each.parameters]
    assert unset == [("O", "lp-nadam")]
    totals = [sum(table_9_1(key)[name] for key in EXPERIMENTS) for name in SELECTED]
    assert totals == [157, 156, 141, 132, 124, 114, 110, 94, 77, 72, 38, 33]


def test_equals_share_their_points_and_no_result_is_worst():
    assert points({"a": 2.0, "b": math.nan, "c": 2.0, "d": 1.0}) == {"a": 2.5, "b": 1, "c": 2.5, "d": 4}


def measurement_of(key, **by_run):
    lines = [Line(label, {}, {"steps": Figure(np.nanmean(runs))}, runs) for label, runs in by_run.items()]
    return Measurement(key, len(lines[0].by_run), 10, False, "", "", tuple(lines))


def test_resampling_keeps_a_seed_s_runs_together_and_leaves_out_those_that_failed():
    measurement = measurement_of("B", near=(1.0, 100.0), behind=(2.0, 101.0), erratic=(math.nan, 60.0))
    drawn = resampled_points([measurement], ["near", "behind", "erratic"])[:, 0]
    assert (drawn[:, 0] > drawn[:, 1]).all()
    assert np.mean(drawn[:, 2] == 3) == pytest.approx(1 / 4, abs=0.03)  # only if the second run is drawn twice


def test_the_standings_show_which_places_are_settled():
    runs = {"first": (1.0, 1.0), "one": (2.0, 5.0), "other": (4.0, 2.0)}
    [table] = standings([measurement_of(key, **runs) for key in "BC"]).blocks
    assert table.headers == ("optimizer", "B", "C", "total", "total's range", "place's range")
    assert table.rows == [
        ("first", "3", "3", "6", "6", "1"),
        ("other", "2", "2", "4", "2 to 4", "2 to 3"),
        ("one", "1", "1", "2", "2 to 4", "2 to 3"),
    ]


def test_each_criterion_is_judged_against_the_others():
    def line(epochs, test_loss, seconds):
        figures = {"to_target": Figure(epochs, 2.0, 4), "test_loss": Figure(test_loss)}
        return Line("", {}, figures, (0.0,) * 4, step_seconds=seconds)

    lines = [line(10, 0.5, 1.2), line(13, 0.3, 1.0), line(20, 0.4, 1.05)]
    assert [criteria(each, lines) for each in lines] == [(True, False, False), (False, True, True), (False, True, True)]
    near = [line(11, 0.5, 1.0), lines[1]]  # 2 apart, where two standard errors are 2.83
    assert not criteria(near[0], near).fewer_epochs


def test_a_column_is_the_best_point_of_the_mean_curve():
    loss, accuracy = np.array([[3.0, 1.0, 2.0], [3.0, 4.0, 2.2]]), np.array([[90.0, 100.0, 99.0], [90.0, 95.0, 100.0]])
    values = {
        "training_loss": loss,
        "validation_loss": loss,
        "training_accuracy": accuracy,
        "validation_accuracy": accuracy,
    }
    [line] = with_costs([Line("", {}, {})], [Courses(np.array([1.0, 2.0, 3.0]), values)], 3)
    found = {name: figure.value for name, figure in line.figures.items()}
    expected = {"training_loss": 2.1, "test_loss": 2.1, "training_accuracy": 99.5, "test_accuracy": 99.5}
    assert found == pytest.approx(expected | {"perfect_epoch": 2.5, "to_target": (2 + 4) / 2})
    assert line.by_run == (2.0, 2.2)
