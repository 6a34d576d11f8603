"""The table of points over several experiments, beside the thesis's Table 9.1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.stats import rankdata

from schuss.papers.columns import cell
from schuss.papers.elderman.entrants import SELECTED
from schuss.papers.elderman.points import measured_points, published_points, resampled_points, table_9_1
from schuss.papers.records import Measurement
from schuss.report.document import Section, Table


def standings(measurements: Sequence[Measurement]) -> Section | None:
    """None if fewer than two optimizers are scored in all of the experiments."""
    scores = measured_points(measurements)
    totals = {label: sum(column[label] for column in scores.values()) for label in scores[measurements[0].key]}
    if len(totals) < 2:
        return None
    labels = sorted(totals, key=lambda label: -totals[label])
    columns = {key: [cell(column[label], "g") for label in labels] for key, column in scores.items()}
    columns["total"] = [cell(totals[label], "g") for label in labels]
    notes = [f"In each experiment the best gets {len(totals)} points and the worst 1. Equals share theirs."]
    if totals.keys() == set(SELECTED):
        for header, source in (("Table 9.1", table_9_1), ("corrected", published_points)):
            thesis = [source(key) for key in scores]
            columns[header] = [cell(sum(column[label] for column in thesis), "g") for label in labels]
        notes.append(
            "The thesis's totals over the same experiments follow: as printed, and worked out from its own tables."
        )
    if all(each.runs > 1 for each in measurements):
        drawn = resampled_points(measurements, labels).sum(axis=1)
        columns |= {"total's range": _ranges(drawn), "place's range": _ranges(rankdata(-drawn, "min", axis=1))}
        notes.append("The ranges hold 90% of the results when each experiment's runs are resampled.")
    if shortened := [each.key for each in measurements if not each.full]:
        notes.insert(0, f"NOT THE FULL PROTOCOL in {', '.join(shortened)}.")
    table = Table(("optimizer", *columns), list(zip(labels, *columns.values(), strict=True)))
    return Section("Points (section 3.3.2)", notes, [table])


def standings_rows(section: Section, measurements: Sequence[Measurement]) -> list[dict[str, Any]]:
    [table] = section.blocks
    assert isinstance(table, Table)
    origin = {
        "runs": " ".join(f"{each.key}:{each.runs}" for each in measurements),
        "full_protocol": all(each.full for each in measurements),
    }
    return [dict(zip(table.headers, row, strict=True)) | origin for row in table.rows]


def _ranges(draws: np.ndarray) -> list[str]:
    ends = np.quantile(draws, (0.05, 0.95), axis=0, method="nearest").T
    return [f"{low:g}" if low == high else f"{low:g} to {high:g}" for low, high in ends]
