"""Tables: reading them, splitting them, turning them into arrays, and the models a network must beat."""

from schuss.data.tables.baselines import baseline_outputs, constant_outputs
from schuss.data.tables.encoding import Encoded, Part, encode
from schuss.data.tables.loading import load_table
from schuss.data.tables.sources import BUILT_IN
from schuss.data.tables.splits import Split, draw_split
from schuss.data.tables.table import Table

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
