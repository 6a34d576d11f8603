"""The `schuss` command. Commands import what they need when they run, so that `--help` is quick."""

import csv
import json
import shlex
import sys
import time
from functools import partial
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import schuss
from schuss.errors import InputError, visible

if TYPE_CHECKING:
    from schuss.papers import Reproduction
    from schuss.result import Result

app = typer.Typer(
    help="Which optimizer should I use, with which settings, and how sure can I be?",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
reproduce = typer.Typer(help="Run a paper's experiments, and show our figures beside its own.", no_args_is_help=True)
app.add_typer(reproduce, name="reproduce")

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Count = int | None
Text = str | None
_LISTS = ("ignore", "numbers", "categories", "dates", "missing")


def _count(help: str) -> Any:
    return Option(help=help, metavar="N", callback=_within_limits)


def _within_limits(option: typer.CallbackParam, value: Count) -> Count:
    """Refuse a number while the arguments are read, which spares the wait for Numba and pandas."""
    if value is None:
        return None
    from schuss.options import optional_number

    return optional_number(str(option.name), value)


def _text(metavar: str, help: str) -> Any:
    return Option(help=help, metavar=metavar)


Seed = Annotated[int, _count("The same seed gives the same output.")]
Jobs = Annotated[Count, _count("Runs at once (one for each core).")]
Device = Annotated[Text, _text("D", "Where a PyTorch model trains (all GPUs, if there are any).")]
Out = Annotated[Text, _text("DIR", "The study's folder (in schuss-studies). A study in it is resumed.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("schuss", version("schuss"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, Option("--version", help="Show the version and exit.", callback=_print_version)] = False,
) -> None:
    pass


# fmt: off
@app.command()
def compare(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="SOURCE", help="A table, a built-in task, or your code: file.py:name.")],
    target: Annotated[Text, _text("COLUMN", "The column to predict: its name, or its position from 1.")] = None,
    optimizers: Annotated[Text, _text("NAME,...", "Names, LABEL=NAME, file.py:name, default, thesis, all.")] = None,
    budget: Annotated[Count, _count("The search's training over all splits, in full runs.")] = None,
    trials: Annotated[Count, _count("In place of --budget: equal runs for each optimizer and split.")] = None,
    splits: Annotated[Count, _count("Splits, each with its own search (10 or 20; 1 for your own model).")] = None,
    seeds: Annotated[Count, _count("Fresh runs of each finalist (1; 4 for your own model).")] = None,
    epochs: Annotated[Count, _count("The most that a run trains (200).")] = None,
    steps: Annotated[Count, _count("The exact length of a run; a schedule is then searched too.")] = None,
    batch_size: Annotated[Count, _count("Rows in a step (32 to 256 for a table).")] = None,
    minutes: Annotated[float | None, _text("N", "Time to spend; a timed pilot turns it into a budget.")] = None,
    equal: Annotated[Text, _text("WHAT", "steps (default), or time: rank at equal wall-clock time.")] = None,
    sizes: Annotated[Text, _text("SIZE,...", "Cheap sizes of your model to tune on.")] = None,
    for_size: Annotated[Text, _text("SIZE", "The real size, to which the recipe is carried.")] = None,
    for_steps: Annotated[Count, _count("The real length, to which the recipe is carried.")] = None,
    check: Annotated[bool, Option("--check", help="Try the carried recipe there, in three runs.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask before a study of over an hour.")] = False,
    hidden: Annotated[Text, _text("WIDTH,...", "A plain network's hidden layers, or none.")] = None,
    init: Annotated[Text, _text("NAME", "Initial weights: fan-in (default), glorot, he or small-uniform.")] = None,
    metric: Annotated[Text, _text("NAME", "The test score: log_loss, accuracy, auc; or mse, mae.")] = None,
    split_by: Annotated[Text, _text("WAY", "random or blocks: how the rows are split.")] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    device: Device = None,
    scheduler: Annotated[Text, _text("ADDRESS", "A Dask scheduler, whose workers carry out the runs.")] = None,
    out: Out = None,
    as_json: AsJson = False,
    ignore: Annotated[Text, _text("COLUMN,...", "Columns to leave out.")] = None,
    numbers: Annotated[Text, _text("COLUMN,...", "Columns to use as numbers.")] = None,
    categories: Annotated[Text, _text("COLUMN,...", "Columns to use as categories.")] = None,
    dates: Annotated[Text, _text("COLUMN,...", "Columns to use as dates.")] = None,
    problem: Annotated[Text, _text("KIND", "binary, multiclass or regression.")] = None,
    group: Annotated[Text, _text("COLUMN", "Keep rows with the same value in the same part of a split.")] = None,
    time_column: Annotated[Text, Option("--time", metavar="COLUMN", help="Train early and test late.")] = None,
    sheet: Annotated[Text, _text("NAME", "The workbook's sheet.")] = None,
    encoding: Annotated[Text, _text("NAME", "The text's encoding, if it is not Unicode or Western: cp1251.")] = None,
    header: Annotated[bool | None, Option(help="Whether the file has a row of names.", show_default=False)] = None,
    decimal: Annotated[Text, _text("MARK", 'The decimal mark, "." or ",".')] = None,
    date_order: Annotated[Text, _text("ORDER", "dmy or mdy, for dates such as 01/02/2024.")] = None,
    missing: Annotated[Text, _text("WORD,...", "Further words that stand for a missing value.")] = None,
) -> None:
    # fmt: on
    """Rank tuned optimizers on a table or a model, and recommend one.

    The built-in tasks are the tables breast-cancer, diabetes, digits, iris and wine, and the images mnist,
    fashion-mnist and cifar10, each with -linear, -mlp or -cnn.
    """
    started = time.perf_counter()
    from schuss.study.field import default_field, field_of
    from schuss.user_code.files import REFERENCE

    given: dict[str, Any] = context.params | {"time": time_column, "time_column": None, "as_json": None, "yes": None}
    given = {name: value for name, value in given.items() if value is not None}
    given |= {name: _items(given[name]) for name in _LISTS if name in given}
    if optimizers is not None:  # a wrong name fails at once
        given["optimizers"] = field_of(optimizers, default_field(bool(REFERENCE.fullmatch(source)), bool(steps)))
    if not yes and sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        given["confirm"] = partial(typer.confirm, "Start it?", err=True)
    from schuss import api

    _show(api.compare(**given), as_json)
    if (for_size or for_steps) and not check:
        print(visible(f"To check it: {shlex.join(['schuss', *sys.argv[1:], '--check'])}"), file=sys.stderr)
    _finished(started)


@reproduce.command()
def elderman(
    experiments: Annotated[list[str] | None, Argument(metavar="[A B ... P]", help="By default all.")] = None,
    optimizers: Annotated[Text, _text("NAME,...", "Names, LABEL=NAME, file.py:name, thesis (the default).")] = None,
    tune: Annotated[bool, Option("--tune", help="Search all settings anew, on equal budgets.")] = False,
    trials: Annotated[Count, _count("Settings tried in a search (24 in A to E, else 12).")] = None,
    bias_correction: Annotated[Text, _text("KIND", "exact, sqrt, constant or none, in place of the thesis's.")] = None,
    runs: Annotated[Count, _count("Runs of each optimizer, in place of the thesis's.")] = None,
    epochs: Annotated[Count, _count("The length of a run, in place of the thesis's.")] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    device: Device = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """The thesis of 2019: Rosenbrock (A), XOR (B to E), and MNIST and CIFAR-10 (F to P, which take hours).

    An optimizer for which the thesis has no settings is tuned first.
    """
    started = time.perf_counter()
    from schuss.papers import reproduce_elderman

    own: dict[str, Any] = {"optimizers": optimizers, "tune": tune, "trials": trials, "device": device}
    own["bias_correction"] = bias_correction
    result = reproduce_elderman(experiments, **own, runs=runs, epochs=epochs, seed=seed, jobs=jobs, out=out)
    _show(result, as_json)
    _finished(started)


@reproduce.command()
def fatima(
    data: Annotated[Text, _text("FILE", "A table with two classes, in place of Titanic.")] = None,
    target: Annotated[Text, _text("COLUMN", "Its column to predict.")] = None,
    runs: Annotated[Count, _count("Seeds for each optimizer and initialisation (20).")] = None,
    epochs: Annotated[Count, _count("The length of a run (1,000).")] = None,
    seed: Seed = 0,
    jobs: Jobs = None,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """The paper of 2020: seven optimizers at Keras's defaults on Titanic. Its other three tables are private."""
    started = time.perf_counter()
    from schuss.papers import reproduce_fatima

    _show(reproduce_fatima(data, target, runs=runs, epochs=epochs, seed=seed, jobs=jobs, out=out), as_json)
    _finished(started)


@app.command()
def report(folder: Annotated[str, Argument(metavar="DIR", help="A study's folder.")], as_json: AsJson = False) -> None:
    """Show a finished study again, and rebuild its page and its CSV."""
    from schuss.study.store import existing_folder

    with existing_folder(Path(folder).expanduser()) as store:
        paper = store.paper
    from schuss.report.files import write_files

    result = schuss.papers.load(folder) if paper else schuss.load(folder)
    _show(result, as_json)
    page = write_files(result.document(), result.folder)
    print(visible(f"Report: {page}"), file=sys.stderr)


@app.command("list")
def list_optimizers(as_json: AsJson = False) -> None:
    """Show the optimizers, with their defaults and search spaces."""
    from schuss.report import listing
    from schuss.report.console import console

    if as_json:
        _print_json(listing.catalogue_entries())
    else:
        listing.show_catalogue(console())


def _items(text: str) -> list[str]:
    """Commas or line breaks separate them, and quotes hold one together."""
    return [item for row in csv.reader(StringIO(text, newline=""), skipinitialspace=True) for item in row]


def _show(result: "Result | Reproduction", as_json: bool) -> None:
    from schuss.report import terminal
    from schuss.report.console import console

    if as_json:
        _print_json(result.to_dict())
    else:
        terminal.show(result.document("terminal"), console())


def _finished(started: float) -> None:
    print(f"Finished in {time.perf_counter() - started:.1f} s.", file=sys.stderr)


def _print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="schuss")
    except InputError as error:
        print("Error:", "\n".join(map(visible, str(error).split("\n"))), file=sys.stderr)
        sys.exit(2)
