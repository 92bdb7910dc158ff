"""From tables, arrays and ragged lists to datasets, and from datasets to statistics."""
