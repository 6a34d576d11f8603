"""Fit the search's priors to the surveys, by the marginal likelihood of their losses, and write priors.json.

    python tools/learn_priors.py [PART ...]

The parts are the folders of results/survey. The priors of the others are kept. It also prints each optimizer's
wins, by which the default fields were chosen.
"""

import sys
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import torch
from survey import space_of
from survey_tasks import TASKS

from schuss.study import priors
from schuss.study.priors import OptimizerPrior, Prior, SettingPrior, Term, column_of, excess_at, width_exponent
from schuss.study.response import LEVEL, WORST
from schuss.tasks.loading import workload_for

ROOT = Path(__file__).resolve().parents[1]
REGIMES = {"models": "fixed length", "tables": "early stopping", "coded": "coded table"}
IS_OWN = (False, False, True)
OWN_CENTRES = {"lr": 3.0, "adamw_lr": 0.3, "schedule.decay": 0.08, "p": 0.2}  # standard deviations; else 0.2
# The fit is mostly to poor recipes, and makes a search creep around its start. So with a fixed length the covariance is
# widened, and the other settings than the rate are held less firmly. These factors did best on simulated tasks whose
# best settings scatter as the survey's do.
WIDENING, LOOSENING = 4.0, 0.4
ROWS, STEPS = 256, 900  # of a task in a step of the fit, and its steps


def read(folder):
    """Each task's runs, with how far each loss lies above the best of its length."""
    tasks = {path.name.split(".csv")[0]: pd.read_csv(path) for path in sorted(folder.glob("*.csv*"))}
    for name, runs in tasks.items():
        runs["regret"] = np.log(runs.loss / runs.groupby("steps").loss.transform("min"))
        runs["regret"] = runs.regret.clip(upper=WORST * runs.regret.median())
        runs["wider"] = 0.0
        if name in TASKS:
            make, steps, batch_size = TASKS[name]
            width = workload_for(make(), steps=steps, batch_size=batch_size).info.width
            runs["wider"] = priors.wider(width)
    return tasks


def print_wins(tasks):
    """In the first two rounds, which all optimizers had."""
    tasks = {name: runs[runs["round"] < 2] for name, runs in tasks.items()}
    best = pd.DataFrame(
        {name: runs[runs.steps == runs.steps.max()].groupby("optimizer").regret.min() for name, runs in tasks.items()}
    )
    ranks = best.rank()
    found = {
        "first": (ranks == 1).sum(axis=1),
        "in the first 3": (ranks <= 3).sum(axis=1),
        "mean rank": ranks.mean(axis=1),
    }
    print(pd.DataFrame(found | {"median regret": best.median(axis=1)}).sort_values("mean rank").round(3))


class Model(torch.nn.Module):
    def __init__(self, tasks):
        super().__init__()
        every = pd.concat(tasks.values())
        self.names, self.is_fixed = list(every.optimizer.unique()), bool(every.steps.max())
        self.spaces = {name: space_of(name, self.is_fixed) for name in self.names}
        self.columns = list(dict.fromkeys(column_of(key) for space in self.spaces.values() for key in space))
        spans = {column_of(key): span for space in reversed(self.spaces.values()) for key, span in space.items()}
        low, self.middle, high = (
            torch.tensor([spans[key].coordinate(spans[key].at(at)) for key in self.columns]) for at in (0, 0.5, 1)
        )
        self.ranges, self.leeway = high - low, torch.tensor([OWN_CENTRES.get(key, 0.2) for key in self.columns])
        self.is_rate = torch.tensor([key in priors.RATES for key in self.columns])
        self.tasks = [self.tensors(runs) for runs in tasks.values()]
        optimizers, settings, terms = len(self.names), len(self.columns), len(IS_OWN)
        # Each has a normal prior around 0, with this standard deviation.
        self.deviations = {
            "centre": ((settings,), 0.3), "own": ((optimizers, settings), 1.0), "drift": ((settings,), 0.3),
            "curvature": ((2, settings), 1.5), "excess": ((optimizers,), 1.0), "place": ((optimizers, 2), 1.0),
            "scales": ((terms, settings), 1.0), "variance": ((terms,), 1.0), "short": ((terms,), 1.0),
            "apart": ((terms,), 1.0), "noise": ((), 1.5), "gap": ((len(tasks),), 0.7),
            "shift": ((len(tasks),), 0.3),
        }  # fmt: skip
        self.free = torch.nn.ParameterDict(
            {name: torch.randn(shape) / 30 for name, (shape, _) in self.deviations.items()}
        )
        self.gaps = torch.tensor([runs.regret[runs.regret > 0].quantile(0.1) for runs in tasks.values()]).log().float()

    def tensors(self, runs):
        coordinates = np.full((len(runs), len(self.columns)), np.nan)
        for at, run in enumerate(runs.to_dict("records")):
            for key, span in self.spaces[run["optimizer"]].items():
                shift = width_exponent(run["optimizer"], key) * run["wider"]
                coordinates[at, self.columns.index(column_of(key))] = span.coordinate(run[key]) - shift
        longer = np.log10(runs.steps.where(runs.steps > 0, priors.STEPS) / priors.STEPS)
        values = coordinates, longer, runs.steps < runs.steps.max(), runs.regret
        return torch.tensor(runs.optimizer.map(self.names.index).to_numpy()), *(
            torch.tensor(np.array(each, float)).float() for each in values
        )

    def values(self):
        free = self.free
        centre = self.middle + free["centre"] * self.ranges
        return {
            "centre": centre,
            "centres": centre + free["own"] * self.leeway,
            "drift": free["drift"] * self.ranges / 2.5,
            "curvature": free["curvature"].exp() * 8 / self.ranges**2,
            "excess": (free["excess"] - free["excess"].min()).exp(),
            "scales": free["scales"].exp() * self.ranges * torch.tensor([[1.0], [0.6], [0.6]]),
            "variance": free["variance"].exp() / 10,
            "short": free["short"].exp() * 2,
            "apart": free["apart"].exp() * torch.tensor([10, 1, 10]),
            "noise": free["noise"].exp() / 30,
            "gaps": self.gaps + free["gap"],
        }

    def surprise(self, task, terms):
        """Minus the log likelihood of some of a task's runs. The better ones are drawn more often, as a search does."""
        which, coordinates, longer, is_short, regret = self.tasks[task]
        rows = torch.multinomial(1.2 - regret.argsort().argsort() / len(regret), min(ROWS, len(regret)))
        which, coordinates, longer, is_short, regret = (each[rows] for each in self.tasks[task])
        now = self.values()
        offsets = coordinates.nan_to_num() - now["centres"][which] - now["drift"] * longer[:, None]
        offsets = (offsets - self.free["shift"][task] * self.is_rate) * coordinates.isfinite()
        gap = now["gaps"][task].exp()
        residual = (regret / gap).log1p() - excess_at(offsets, now["excess"][which], *now["curvature"]).log()
        covariance = LEVEL * (is_short[:, None] == is_short) + now["noise"] * torch.eye(len(rows))
        for at, is_own in enumerate(terms):
            x = torch.cat(
                [
                    offsets / now["scales"][at],
                    is_short[:, None] / now["short"][at],
                    self.free["place"][which] / now["apart"][at],
                ],
                1,
            )
            distances = (x * x).sum(1) + (x * x).sum(1, keepdim=True) - 2 * x @ x.T
            covariance = covariance + now["variance"][at] * (-distances / 2).exp() * (
                (which[:, None] == which) | (not is_own)
            )
        normal = torch.distributions.MultivariateNormal(residual.double(), covariance.double(), validate_args=False)
        return (regret + gap).log().sum() - normal.log_prob(torch.zeros(len(rows)).double())

    def fit(self):
        """First the mean alone, since the covariance could else explain what all tasks share."""
        mean = ("centre", "own", "drift", "curvature", "excess", "gap", "shift")
        for names, terms in (((*mean, "noise"), ()), (set(self.free) - set(mean), IS_OWN)):
            optimizer = torch.optim.Adam([self.free[name] for name in sorted(names)], 0.05)
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
            for step in range(STEPS):
                self.zero_grad()
                belief = sum(((self.free[name] / each) ** 2).sum() / 2 for name, (_, each) in self.deviations.items())
                (self.surprise(step % len(self.tasks), terms) + belief / len(self.tasks)).backward()
                optimizer.step()
                schedule.step()
        return self

    def prior(self):
        now = self.values()
        if self.is_fixed:
            now["variance"] = now["variance"] * WIDENING
            now["curvature"] = now["curvature"] * torch.tensor(
                [1 if key == "lr" else LOOSENING for key in self.columns]
            )
        now = {name: value.detach().double().numpy().round(3) for name, value in now.items()}
        settings = {
            key: SettingPrior(
                *(now[name][at] for name in ("centre", "drift")), *now["curvature"][:, at], tuple(now["scales"][:, at])
            )
            for at, key in enumerate(self.columns)
        }
        optimizers = {
            name: OptimizerPrior(
                now["excess"][at],
                {key: now["centres"][at, self.columns.index(column_of(key))] for key in self.spaces[name]},
                tuple(self.free["place"][at].detach().double().numpy().round(3)),
            )
            for at, name in enumerate(self.names)
        }
        terms = tuple(map(Term, now["variance"], now["short"], now["apart"], IS_OWN))
        gap = now["gaps"].mean().round(3), now["gaps"].std().round(3)
        return Prior(settings, optimizers, terms, now["noise"], gap, round(self.free["shift"].std().item(), 3))


def main(*parts):
    torch.set_num_threads(1)
    path = ROOT / "src" / "schuss" / "study" / "priors.json"
    found = msgspec.json.decode(path.read_bytes())
    for part in parts or REGIMES:
        torch.manual_seed(0)
        print_wins(tasks := read(ROOT / "results" / "survey" / part))
        found[REGIMES[part]] = Model(tasks).fit().prior()
    path.write_bytes(msgspec.json.format(msgspec.json.encode(found, enc_hook=float), indent=1) + b"\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
