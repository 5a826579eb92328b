"""Naming cell types from a marker table, with Mondrian-process gating."""

from cytarium.mondrian.advice import Advice
from cytarium.mondrian.joining import cluster_types
from cytarium.mondrian.model import Mondrian, Prediction
from cytarium.mondrian.table import TableWarning
from cytarium.mondrian.tree import Cut, Leaf, Step, Tree

__all__ = [
    "Advice",
    "Cut",
    "Leaf",
    "Mondrian",
    "Prediction",
    "Step",
    "TableWarning",
    "Tree",
    "cluster_types",
]
