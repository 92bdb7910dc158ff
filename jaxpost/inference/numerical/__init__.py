"""Posteriors without a closed form. `pipeline.py` shows the whole path."""
