"""Tables: reading them, splitting them, turning them into arrays, and the models a network must beat."""

from schuss.tasks.tables.baselines import baseline_outputs, constant_outputs
from schuss.tasks.tables.encoding import Encoded, Part, encode
from schuss.tasks.tables.loading import load_table
from schuss.tasks.tables.sources import BUILT_IN
from schuss.tasks.tables.splits import Split, draw_split
from schuss.tasks.tables.table import Table

__all__ = [
    "BUILT_IN",
    "Encoded",
    "Part",
    "Split",
    "Table",
    "baseline_outputs",
    "constant_outputs",
    "draw_split",
    "encode",
    "load_table",
]
