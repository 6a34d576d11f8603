"""The experiments of two papers, as protocols and data files for Schuss's own rules, engines, store and report."""

from schuss.papers.api import reproduce_elderman, reproduce_fatima
from schuss.papers.reproduction import Reproduction, load

__all__ = ["Reproduction", "load", "reproduce_elderman", "reproduce_fatima"]
