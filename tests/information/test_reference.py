"""Hard parameter points against values that were computed at 70 digits."""

import numpy as np
import pytest

import jaxpost as jp
from tests.support import models, shared
from tests.support.checks import matrix_error, quietly

FAMILIES = [name for name, value in vars(models).items() if isinstance(value, jp.Model)]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_case_is_right_or_refused(family):
    cases = [case for case in shared.reference("fisher") if case["family"] == family]
    points = dict(zip(cases[0]["parameters"], np.array([c["theta"] for c in cases]).T, strict=True))
    known = {name: v for name, v in cases[0].get("constants", {}).items() if name != "length"}
    found = quietly(jp.fisher, getattr(models, family), points, **known)
    for case, matrix, error, status in zip(
        cases, found.matrix, found.error, found.status, strict=True
    ):
        if case["expect"] == "refuse":
            assert status is jp.Status.NOT_REGULAR
            assert np.isnan(matrix).all()
        else:
            assert status is jp.Status.OK
            allowed = min(error, 0.01) if family == "ar1" else 1e-6  # that one is sampled
            assert matrix_error(matrix, case["fisher"]) < allowed


def test_no_family_is_left_out():
    assert {case["family"] for case in shared.reference("fisher")} == set(FAMILIES)
