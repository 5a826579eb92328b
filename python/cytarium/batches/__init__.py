"""Finding batch effects, and correcting them."""

from cytarium.batches.diagnosis import Diagnosis, clusters_by_batch, diagnose
from cytarium.batches.model import BatchCorrection

__all__ = ["BatchCorrection", "Diagnosis", "clusters_by_batch", "diagnose"]
