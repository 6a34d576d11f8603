"""Measure how each optimizer's best rate moves with a model's width, for `priors.width_exponent`.

python tools/width_rules.py
"""

import numpy as np
from survey_tasks import decoder, n_gram

from schuss.study import transfer
from schuss.study.budget import Options, plan_for
from schuss.study.comparison import Comparison
from schuss.study.field import field_of
from schuss.tasks.loading import workload_for

CASES = {"decoder": (lambda width: decoder(width, 1), (16, 48, 144), 8), "n-gram": (n_gram, (24, 72, 216), 128)}
FIELD, STEPS, SHIFTS = field_of("adamw,muon,normuon,soap"), 300, np.array([-0.8, -0.4, 0, 0.4])


def best_rate(comparison, entry):
    """The lowest point of a parabola through the best three of a sweep around the search's start."""
    recipes = comparison.recipes[entry]
    start = recipes.point(0 * recipes.centre)
    points = [
        transfer.carried(recipes.candidate, start, transfer.Version(None), 10**shift) for shift in SHIFTS.tolist()
    ]
    runs = [comparison.trial(0, entry, point, comparison.plan.training) for point in points]
    losses = np.array([comparison.workload.train([run])[0].validation_loss for run in runs])
    middle = np.clip(losses.argmin(), 1, len(losses) - 2)
    bend, slope, _ = np.polyfit(SHIFTS[middle - 1 : middle + 2], losses[middle - 1 : middle + 2], 2)
    return dict(start)["lr"] * 10 ** np.clip(-slope / 2 / bend if bend > 0 else SHIFTS[losses.argmin()], -1, 0.6)


if __name__ == "__main__":
    for name, (make, widths, batch_size) in CASES.items():
        workloads = [workload_for(make(width), steps=STEPS, batch_size=batch_size) for width in widths]
        plan = plan_for(Options(steps=STEPS, batch_size=batch_size), workloads[0].cost, is_own=True)
        for entry in FIELD:
            rates = [best_rate(Comparison(each, FIELD, plan), entry) for each in workloads]
            exponents = np.diff(np.log(rates)) / np.diff(np.log(widths))
            print(name, entry.label, widths, np.round(rates, 4), "exponents", exponents.round(2), flush=True)
