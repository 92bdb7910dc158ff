"""Log-densities in plain NumPy, on which the algorithms run without compiling anything."""

import numpy as np

import jaxpost as jp
from jaxpost.core.space import Space
from jaxpost.inference.diagnostics import modes
from jaxpost.inference.diagnostics.components import Shape
from jaxpost.inference.diagnostics.profiles import Detail, follow
from jaxpost.inference.diagnostics.tails import check_tails


class Analytic:
    """One posterior, from a function of its unconstrained coordinates."""

    observations = np.ones(1)

    def __init__(self, function, *domains):
        self.function = function
        domains = domains or [jp.real] * function.__code__.co_argcount
        self.space = Space(tuple((f"x{k}", domain) for k, domain in enumerate(domains)))

    def __call__(self, points, owners=None):
        return self.function(*points.swapaxes(0, 1))

    def search(self, start=0.1):
        size = self.space.size
        return modes.search(self, np.full((1, size, 1), start), np.eye(size)[None] / 2, 100)

    def tails(self):
        return check_tails(self, self.search().mode, np.zeros(1))

    def integral(self, integrator):
        mode, report = self.search().mode, self.tails()
        profiles = follow(self, mode, np.zeros(1), dense=integrator.detail is Detail.DENSE)
        return integrator.integral_of(self, Shape(mode, report.divergent, profiles), (), 0.01)
