"""Compensation and the transforms that follow it."""

from cytarium.transforms.curves import Arcsinh, Logicle, arcsinh, logicle, logicle_widths
from cytarium.transforms.spillover import Spillover, compensate

__all__ = ["Arcsinh", "Logicle", "Spillover", "arcsinh", "compensate", "logicle", "logicle_widths"]
