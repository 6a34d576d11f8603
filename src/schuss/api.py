"""`compare` and its result."""

from collections.abc import Iterable
from io import StringIO
from typing import Any

import joblib
import pandas as pd

from schuss import options
from schuss.engines.training import Training
from schuss.report import terminal
from schuss.report.console import console, progress_bar
from schuss.report.summary import Summary
from schuss.study.comparison import measure
from schuss.study.field import field_of
from schuss.study.metrics import metric_for
from schuss.study.protocol import Protocol
from schuss.study.table_runner import TableRunner
from schuss.study.verdict import judge
from schuss.tasks.networks import Dense
from schuss.tasks.tables import load_table


class Result:
    """What a comparison found. Printing it shows what the command would."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary

    @property
    def table(self) -> pd.DataFrame:
        """The ranking, best first: one row for each optimizer."""
        return pd.DataFrame(
            {
                "optimizer": standing.entry.label,
                "score": standing.score,
                "gain_low": standing.gain.low,
                "gain": standing.gain.estimate,
                "gain_high": standing.gain.high,
                "tied_with_best": standing.tied_with_best,
                "diverged": standing.diverged,
                "params": dict(standing.params),
            }
            for standing in self.summary.verdict.ranking
        )

    def to_dict(self) -> dict[str, Any]:
        """Everything, as `schuss compare --json` prints it."""
        return self.summary.to_dict()

    def __repr__(self) -> str:
        text = StringIO()
        terminal.show(self.summary, console(file=text, force_terminal=False, force_jupyter=False))
        return text.getvalue()


def compare(
    source: Any,
    target: str | int | None = None,
    *,
    optimizers: str | Iterable[str] | None = None,
    trials: int = Protocol.trials,
    splits: int = Protocol.splits,
    seeds: int = Protocol.seeds,
    epochs: int = Training.epochs,
    batch_size: int = Training.batch_size,
    hidden: str | int | Iterable[int] = Dense.hidden,
    init: str = Dense.init,
    metric: str | None = None,
    seed: int = Protocol.seed,
    jobs: int | None = None,
    progress: bool = True,
    **reading: Any,
) -> Result:
    """Tune optimizers on a table, repeat that over splits and seeds, and rank them.

    Args:
        source: A file's path, a DataFrame, a tuple (X, y), or the name of a built-in data set.
        target: The column to predict.
        optimizers: Names from `schuss list`, `LABEL=NAME`, or the groups "default", "thesis" and "all".
        trials: Settings tried for each optimizer on each split. With 1, only the defaults are.
        splits: How often the rows are divided anew and the whole search is repeated.
        seeds: Fresh runs of each best setting, which are scored on the test rows.
        epochs: The most that a run trains. It stops earlier when the validation loss stops falling.
        batch_size: Rows in a step.
        hidden: The widths of the network's hidden layers.
        init: The initial weights: "fan-in", "glorot", "he" or "small-uniform".
        metric: The test score: "log_loss", "accuracy" or "auc" for classes, else "mse" or "mae".
        seed: The same seed gives the same result.
        jobs: How many runs go at once; by default one for each core. It never changes the result.
        progress: Whether to draw a progress bar when standard error is a terminal or a notebook.
        **reading: How to read the table, such as `ignore=["Ticket"]`: the options of `load_table`.

    Raises:
        InputError: If the source or an option cannot be used.
    """
    whole = options.whole_number
    field = field_of(optimizers)
    protocol = Protocol(whole("trials", trials), whole("splits", splits), whole("seeds", seeds), whole("seed", seed))
    training = Training(whole("epochs", epochs), whole("batch-size", batch_size))
    network = options.network(hidden, init)
    threads = joblib.cpu_count() if jobs is None else whole("jobs", jobs)
    table = load_table(source, target=target, **reading)
    scoring = metric_for(table.problem, metric)

    runner = TableRunner(table, network, training, scoring, protocol.seed)
    with progress_bar(progress) as on_progress:
        measurements = measure(runner, field, protocol, threads, on_progress)
    verdict = judge(measurements, scoring.higher_is_better)
    return Result(Summary(table, network, training, protocol, scoring, verdict, measurements.runs, measurements.steps))
