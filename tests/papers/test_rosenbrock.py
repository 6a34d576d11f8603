"""Experiment A, and the single runs that go with it."""

import math

import numpy as np
import pytest

from schuss.papers.elderman.imitation import CONTROL, imitations

NO_READING_FITS = {"nesterov", "abs-amsgrad", "lp-amsgrad", "lp-namsgrad"}
LIMIT = 300_000


def by_label(lines):
    return {line.label: line for line in lines}


def test_all_but_four_rows_have_the_thesis_s_speed_and_failures(rosenbrock):
    """A mean is mostly its failures times 300,000, so the two are checked apart."""
    lines, misfits = rosenbrock.measurements["A"].lines, set()
    for line in lines:
        steps, share = np.array(line.by_run), line.figures["converged"].published / 100
        pooled = (share + np.mean(steps < LIMIT)) / 2
        fits = abs(np.mean(steps < LIMIT) - share) <= 2 * math.sqrt(2 * pooled * (1 - pooled) / 400)
        if share:
            theirs = (line.figures["steps"].published - (1 - share) * LIMIT) / share
            fits &= abs(steps[steps < LIMIT].mean() / theirs - 1) <= 0.15
        if not fits:
            misfits.add(line.label)
    assert len(lines) == 29
    assert misfits == NO_READING_FITS


def test_the_table_counts_what_is_within_15_percent(rosenbrock):
    rows = rosenbrock.to_dict()["A"]
    near = [abs(row["measured"] / row["published"] - 1) <= 0.15 for row in rows]
    assert [row["agrees"] for row in rows] == near
    assert f"{sum(near)} of 29 agree" in repr(rosenbrock)
    assert sum(row["columns"]["wins"] for row in rows) == 400
    assert {(row["runs"], row["epochs"], row["full_protocol"]) for row in rows} == {(400, LIMIT, True)}


def slope(w):
    x, y = w
    return np.array([2 * (x - 1) + 400 * x * (x * x - y), 200 * (y - x * x)])


def walked(step, count):
    path = [np.array([1.9, 2.8])]
    for _ in range(count):
        path.append(np.clip(path[-1] - step(slope(path[-1])), [-2, -1], [2, 3]))
    return np.array(path)


def test_namsgrad_adds_the_whole_gradient(rosenbrock):
    m = v = highest = 0

    def step(g):
        nonlocal m, v, highest
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        highest = np.maximum(highest, v)
        return 0.15 * (0.9 * m + g) / (np.sqrt(highest) + 1e-8)

    found = by_label(rosenbrock.measurements["A"].asides["paths"])["namsgrad"]
    np.testing.assert_allclose(found.path[:16], walked(step, 15), atol=1e-7)


def test_exp_adam_caps_the_gradient_at_700(rosenbrock):
    m, log_v, largest = 0, 0, 0

    def step(g):
        nonlocal m, log_v, largest
        m, largest = 0.9 * m + 0.1 * g, max(largest, *abs(g))
        log_v = np.logaddexp(np.log(0.999) + log_v, np.log(0.001) + np.minimum(abs(g), 700))
        return 0.99 * (m / 0.1) / (log_v - np.log(0.001))

    expected = walked(step, 15)
    assert largest > 700
    found = by_label(rosenbrock.measurements["A"].asides["paths"])["exp-adam"]
    np.testing.assert_allclose(found.path[:16], expected, atol=1e-6)


def test_a_path_ends_at_the_minimum_or_at_the_limit(rosenbrock):
    for line in rosenbrock.measurements["A"].asides["paths"]:
        (x, y), converged = line.path[-1], bool(line.figures["converged"].value)
        assert ((1 - x) ** 2 + 100 * (y - x * x) ** 2 < 1e-3) == converged
        assert line.epochs[-1] == (line.figures["steps"].value if converged else LIMIT)


def test_figure_9_1_shows_the_sums_of_appendix_g(rosenbrock):
    line = by_label(rosenbrock.measurements["A"].asides["constant"])["ℓ3"]
    g, ages = np.array([slope(w) for w in line.path[:50]]), np.arange(50)[::-1, None]
    expected = {
        "|g|": abs(g[-1]),
        "|m̂|": abs((g * 0.9**ages).sum(axis=0)),
        "root of v̂": (abs(g) ** 3 * 0.999**ages).sum(axis=0) ** (1 / 3),
    }
    for name, values in expected.items():
        assert line.curves[name][49] == pytest.approx(values.mean(), rel=1e-5)


def test_on_the_counterexample_adam_goes_the_wrong_way_and_amsgrad_does_not(rosenbrock):
    lines = by_label(rosenbrock.measurements["A"].asides["counterexample"])
    assert lines["adam"].path[-1, 0] > 0.95
    assert lines["amsgrad"].path[-1, 0] < -0.95


@pytest.mark.parametrize("correction", ["constant", "exact"])
def test_no_setting_of_adam_imitates_a_variant(correction):
    lines = by_label(imitations(correction))
    control = lines.pop(CONTROL)
    assert control.figures["difference"].value < 1e-4
    assert control.params["betas"] == pytest.approx((0.8, 0.95), abs=1e-4)
    assert len(lines) == 4
    assert all(line.figures["difference"].value > 1 for line in lines.values())
