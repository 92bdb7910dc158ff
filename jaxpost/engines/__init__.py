"""Ways to a posterior. Each gives a `Solution` over a flat axis of datasets."""
