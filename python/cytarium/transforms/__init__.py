"""Compensation and the transforms that follow it."""

from cytarium.transforms.curves import (
    Arcsinh,
    Logicle,
    arcsinh,
    arcsinh_cofactors,
    logicle,
    logicle_widths,
)
from cytarium.transforms.spillover import Spillover, compensate

__all__ = [
    "Arcsinh",
    "Logicle",
    "Spillover",
    "arcsinh",
    "arcsinh_cofactors",
    "compensate",
    "logicle",
    "logicle_widths",
]
