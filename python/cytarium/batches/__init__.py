"""Finding batch effects, and correcting them."""

from cytarium.batches.model import BatchCorrection

__all__ = ["BatchCorrection"]
