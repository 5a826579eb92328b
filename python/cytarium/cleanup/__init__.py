"""Flagging the events that are not single live cells from a steady stream."""

from cytarium.cleanup.gates import REASONS, Gate, Limit
from cytarium.cleanup.model import Cleanup

__all__ = ["REASONS", "Cleanup", "Gate", "Limit"]
