"""One function for each paper, from options to a stored reproduction."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from schuss.options import optional_number
from schuss.papers.elderman import protocol as thesis
from schuss.papers.elderman.entrants import choice_of
from schuss.papers.elderman.experiments import experiments_for
from schuss.papers.fatima import protocol as paper
from schuss.papers.fatima.rows import TITANIC, table_for
from schuss.papers.laboratory import Laboratory, Options, laboratory, measurements_in
from schuss.papers.reproduction import Reproduction
from schuss.report.files import publish
from schuss.user_code.process import settings_kept


@settings_kept
def reproduce_elderman(
    experiments: Iterable[str] | None = None,
    *,
    optimizers: Any = None,
    tune: bool = False,
    trials: int | None = None,
    bias_correction: str | None = None,
    device: str | None = None,
    **options: Any,
) -> Reproduction:
    """Run experiments of Elderman's thesis. What the folder holds already is not run again.

    Args:
        experiments: Letters from A to P; by default all.
        optimizers: Names and rules, as for `compare`. "thesis", the default, is each experiment's own set.
            One for which the thesis gives no settings is tuned first.
        tune: Whether to search all settings anew, in place of Appendix A's.
        trials: Settings tried for each optimizer that is tuned: 24 in A to E, else 12.
        bias_correction: One for the whole Adam family, such as "exact", in place of the thesis's.
        device: Where the networks of F to P train. By default N to P take the GPU if there is one.
        **options: `runs` and `epochs` in place of the thesis's, and `seed`, `jobs`, `out` and `progress`.

    Raises:
        InputError: If an option cannot be used, or a data set cannot be had.
    """
    chosen, common = experiments_for(experiments), Options(**options)
    wishes = thesis.Wishes(choice_of(optimizers), tune, optional_number("trials", trials), bias_correction, device)
    thesis.check(chosen, wishes)
    with laboratory("elderman", {"paper": "elderman"}, common) as opened:
        for experiment in chosen:
            opened.keep(thesis.measure(opened, experiment, wishes))
        return _reported(opened, "elderman", [experiment.key for experiment in chosen])


@settings_kept
def reproduce_fatima(data: Any = None, target: str | int | None = None, **options: Any) -> Reproduction:
    """Run Fatima's seven optimizers on Titanic, or on any table with two classes.

    Args:
        data: A table in any form that `compare` takes.
        target: Its column to predict.
        **options: `runs` (20 seeds), `epochs` (1,000), and `seed`, `jobs`, `out` and `progress`.

    Raises:
        InputError: If the table or an option cannot be used.
    """
    common, table = Options(**options), table_for(data, target)
    key, name = (TITANIC, TITANIC) if data is None else (Path(table.name).stem, table.digest[:8])
    file = os.fspath(data) if isinstance(data, str | os.PathLike) else data is not None and table.name
    command = common.command("fatima", data=file, target=target)
    with laboratory(f"fatima-{name}", {"paper": "fatima", "table": [key, table.digest]}, common) as opened:
        opened.keep(paper.measure(opened, table, key, command, data is None))
        return _reported(opened, "fatima", [key])


def _reported(opened: Laboratory, name: str, keys: Sequence[str]) -> Reproduction:
    """The page has all that the folder holds, so that a paper can be run in parts."""
    folder, measurements = opened.store.folder, measurements_in(opened.store)
    publish(opened.store, Reproduction(name, measurements, folder).report, opened.say)
    return Reproduction(name, [each for each in measurements if each.key in keys], folder)
