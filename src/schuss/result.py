"""What a comparison found."""

import html
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from schuss.errors import InputError, suggestion
from schuss.report import answer, comparison, files, page, summary, terminal
from schuss.report.document import Document, Medium
from schuss.report.snippets import scripts
from schuss.study.field import Optimizer, built_in
from schuss.study.records import Study
from schuss.study.store import PAGE, load_study
from schuss.study.verdict import Standing, judge

if TYPE_CHECKING:
    import pandas as pd
    import torch


class Result:
    """Printing it shows what the command would, and a notebook shows the first screen of the report."""

    def __init__(
        self, study: Study, folder: Path, rules: Mapping[str, Optimizer] | None = None, groups: Any = None
    ) -> None:
        self.study, self.folder, self.verdict = study, folder, judge(study)
        self._rules, self._groups = rules or {}, groups

    @property
    def table(self) -> "pd.DataFrame":
        """The ranking, best first: one row for each optimizer. Only its column `step_seconds` varies between runs."""
        import pandas as pd  # here, since it would double the time of `schuss report`

        return pd.DataFrame(summary.timed_rows(self.study, self.verdict))

    @property
    def runs(self) -> "pd.DataFrame":
        """One row for each run, with its optimizer, stage, split, seed, settings and scores."""
        import pandas as pd

        from schuss.report.runs import run_rows

        return pd.DataFrame(run_rows(self.study))

    @property
    def code(self) -> dict[str, str]:
        """The code to paste, by framework."""
        return scripts(self.study, self._recommendation())

    def to_dict(self) -> dict[str, Any]:
        """Everything, as `schuss compare --json` prints it."""
        return summary.as_dict(self.study, self.verdict)

    def to_latex(self) -> str:
        """The ranking as a table for a paper. It needs the package booktabs."""
        return summary.as_latex(self.study, self.verdict)

    def document(self, medium: Medium = "page") -> Document:
        return comparison.document(self.study, self.verdict, medium)

    def report(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Write the HTML page, by default to the study's folder, and return its path."""
        path = self.folder / PAGE if path is None else Path(path).expanduser()
        files.write(path, page.as_html(self.document()))
        return path

    def optimizer(
        self, model: Any, label: str | None = None, *, steps: int | None = None, groups: Any = None
    ) -> "torch.optim.Optimizer":
        """Build the recommended recipe, or the one with that label: its settings, groups, clipping and schedule.

        After a study with `for_size` or `for_steps`, it is the recipe for that size and length.

        Args:
            model: A module, its parameters, or parameter groups.
            steps: The length of the run, over which the schedule is stretched; by default the study's.
            groups: The task's `groups`. A result that was loaded, or that is a function's, does not have them.
        """
        line = self._recommendation() if label is None else self._standing(label)
        candidate, params = line.candidate, dict(line.params)
        rule = self._rules.get(candidate.label) or built_in(candidate)
        if rule is None:
            raise InputError(f"a study's folder holds no code, so build {candidate.label} yourself, with {params}")
        if steps is not None and "schedule" in params:
            params["schedule"] = replace(params["schedule"], steps=steps)
        groups = self._groups if groups is None else groups
        if self.study.info.grouped and not hasattr(model, "named_parameters"):
            model = list(model)
            if not (model and isinstance(model[0], Mapping)):
                raise InputError("the task has parameter groups, so pass the model, and not its parameters")
            groups = model
        if self.study.info.grouped and groups is None:
            raise InputError("the rates were tuned with the task's parameter groups; pass those as groups=")
        from schuss.engines.pytorch.single import optimizer_for

        return optimizer_for(rule, params, model, groups)

    def _recommendation(self) -> Standing:
        if self.verdict.recommendation is None:
            raise InputError(answer.NO_WINNER)
        return self.verdict.recommendation

    def _standing(self, label: str) -> Standing:
        standings = {standing.candidate.label: standing for standing in self.verdict.ranking}
        if label not in standings:
            raise InputError(f'no optimizer "{label}" in this study{suggestion(label, standings)}')
        return standings[label]

    def __repr__(self) -> str:
        return terminal.as_text(self.document("terminal"))

    def _repr_html_(self) -> str:
        # The frame keeps the page's style from the notebook's.
        content, height = page.as_html(self.document("notebook"), False), 560 + 22 * len(self.verdict.ranking)
        return (
            f'<iframe sandbox srcdoc="{html.escape(content)}" style="width:100%;height:{height}px;border:0"></iframe>'
        )


def load(folder: str | os.PathLike[str]) -> Result:
    """Open the result of a finished study. No code from the folder runs, and the task's data is not needed."""
    path = Path(folder).expanduser()
    return Result(load_study(path), path)
