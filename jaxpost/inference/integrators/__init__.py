"""The ways to integrate a posterior around a mode. Each gives marginals and draws."""
