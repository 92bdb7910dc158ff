"""Rewriting a traced log-density, so that any spelling of it is fast and keeps its digits."""
