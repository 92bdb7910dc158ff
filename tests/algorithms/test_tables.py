"""Interpolating a costly prior, and continuing it beyond its table."""

import numpy as np

import jaxpost as jp
from jaxpost.core.space import Space
from jaxpost.core.trees import pytree, static
from jaxpost.priors.continuation import continued, soars
from jaxpost.priors.densities import Density
from jaxpost.priors.table import Table, tabulate
from tests.support.checks import close


@pytree
class OfLogs(Density):
    function: object = static()
    space: Space = static(default=Space((("a", jp.positive), ("b", jp.positive))))

    def evaluate(self, theta, *, thorough):
        return self.function(*np.log(theta).T), np.zeros(len(theta), np.int8)


def table_of(function):
    return tabulate(OfLogs(function), np.array([False, True]), 1, np.empty(0), rough=True)


def test_a_table_finds_the_straight_coordinate_and_goes_on_as_a_power_law():
    def function(u, v):
        return -np.logaddexp(0, u) / 2 - v

    table, free = table_of(function), np.random.default_rng(0).uniform(-20, 20, (50, 2))
    assert table.curved == (0,)
    close(table.at_free(free), function(*free.T), 0, 2e-4)
    assert np.isnan(table.at_free(np.array([[90.0, 0]]))).all()
    close(continued(table, bold=False).at_free(np.array([[90.0, 0]])), -45, 0, 0.01)
    assert not soars(table)


def test_a_piece_with_a_kink_falls_back_on_the_density():
    def function(u, v):
        return -abs(u - 0.5) - v

    table, point = table_of(function), np.exp([[0.4, 1.0]])
    assert isinstance(table, Table)
    assert np.isnan(table.interpolate(point)).all()
    close(table.at_points(point)[0], -1.1)


def test_a_prior_that_outgrows_every_power_is_noticed():
    assert soars(table_of(lambda u, v: u * u - v))
