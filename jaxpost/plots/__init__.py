"""Pictures of results. Each function takes tables, and returns a matplotlib figure."""

from jaxpost.plots.posteriors import densities, forest
from jaxpost.plots.studies import coverage, curves

__all__ = ["coverage", "curves", "densities", "forest"]
