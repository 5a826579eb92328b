"""From FCS files to a picture of every cell, named cell types and tested differences."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cytarium._base.runtime import set_threads, threads
from cytarium._core import version as __version__

if TYPE_CHECKING:
    from cytarium import batches as batches
    from cytarium import cleanup as cleanup
    from cytarium import datasets as datasets
    from cytarium import explore as explore
    from cytarium import gpu as gpu
    from cytarium import io as io
    from cytarium import mondrian as mondrian
    from cytarium import plot as plot
    from cytarium import quality as quality
    from cytarium import stats as stats
    from cytarium import transforms as transforms
    from cytarium._base.model import load as load
    from cytarium.batches import BatchCorrection as BatchCorrection
    from cytarium.cleanup import Cleanup as Cleanup
    from cytarium.explore import Exploration as Exploration
    from cytarium.io import FcsWarning as FcsWarning
    from cytarium.io import Panel as Panel
    from cytarium.io import PanelError as PanelError
    from cytarium.io import from_anndata as from_anndata
    from cytarium.io import infer_panel as infer_panel
    from cytarium.io import read_fcs as read_fcs
    from cytarium.io import read_header as read_header
    from cytarium.io import scan_fcs as scan_fcs
    from cytarium.io import to_anndata as to_anndata
    from cytarium.io import write_fcs as write_fcs
    from cytarium.mondrian import Mondrian as Mondrian
    from cytarium.som.dissection import Dissection as Dissection
    from cytarium.som.model import Som as Som
    from cytarium.som.selection import Selection as Selection
    from cytarium.stats import abundance as abundance
    from cytarium.stats import compare as compare
    from cytarium.stats import compare_cuts as compare_cuts
    from cytarium.stats import compare_markers as compare_markers
    from cytarium.stats import medians as medians
    from cytarium.study import Study as Study
    from cytarium.study.pipeline import apply as apply
    from cytarium.study.pipeline import run as run
    from cytarium.transforms import Spillover as Spillover
    from cytarium.transforms import arcsinh as arcsinh
    from cytarium.transforms import arcsinh_cofactors as arcsinh_cofactors
    from cytarium.transforms import compensate as compensate
    from cytarium.transforms import logicle as logicle
    from cytarium.transforms import logicle_widths as logicle_widths

# Each public name and its home, imported on first use so that `import cytarium` stays quick.
_HOMES: dict[str, str] = {
    "Cleanup": "cleanup",
    "cleanup": "cleanup",
    "BatchCorrection": "batches",
    "batches": "batches",
    "Som": "som.model",
    "Dissection": "som.dissection",
    "Selection": "som.selection",
    "explore": "explore",
    "Exploration": "explore",
    "Mondrian": "mondrian",
    "mondrian": "mondrian",
    "quality": "quality",
    "plot": "plot",
    "medians": "stats",
    "compare_markers": "stats",
    "compare_cuts": "stats",
    "compare": "stats",
    "abundance": "stats",
    "stats": "stats",
    "load": "_base.model",
    "Study": "study",
    "run": "study.pipeline",
    "apply": "study.pipeline",
    "datasets": "datasets",
    "gpu": "gpu",
    "transforms": "transforms",
    "io": "io",
    "from_anndata": "io",
    "to_anndata": "io",
    "write_fcs": "io",
    "FcsWarning": "io",
    "Panel": "io",
    "PanelError": "io",
    "infer_panel": "io",
    "read_fcs": "io",
    "read_header": "io",
    "scan_fcs": "io",
    "Spillover": "transforms",
    "arcsinh": "transforms",
    "arcsinh_cofactors": "transforms",
    "compensate": "transforms",
    "logicle": "transforms",
    "logicle_widths": "transforms",
}

__all__ = ["__version__", "set_threads", "threads"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'cytarium' has no attribute {name!r}")
    home = import_module(f"cytarium.{_HOMES[name]}")
    return home if _HOMES[name] == name else getattr(home, name)


def __dir__() -> list[str]:
    return __all__
