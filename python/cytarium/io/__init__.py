"""Files in and out: FCS, sample sheets, panels, tables of cells and AnnData."""

from cytarium.io.anndata import from_anndata, to_anndata
from cytarium.io.cohort import Cohort, CohortFile
from cytarium.io.conditions import condition
from cytarium.io.errors import FcsError, FcsWarning
from cytarium.io.fcs.header import Header, read_header
from cytarium.io.fcs.write import write_fcs
from cytarium.io.panel.model import Panel, PanelError
from cytarium.io.read import infer_panel, open_cohort, read_fcs, scan_fcs

__all__ = [
    "Cohort",
    "CohortFile",
    "FcsError",
    "FcsWarning",
    "Header",
    "Panel",
    "PanelError",
    "condition",
    "from_anndata",
    "infer_panel",
    "open_cohort",
    "read_fcs",
    "read_header",
    "scan_fcs",
    "to_anndata",
    "write_fcs",
]
