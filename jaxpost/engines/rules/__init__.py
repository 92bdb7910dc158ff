"""The ways to integrate one posterior that has been surveyed. Each gives marginals and draws."""
