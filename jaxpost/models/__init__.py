"""Models that users make: from a log-density, from a distribution, or from another model."""
