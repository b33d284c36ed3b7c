import numpy as np
import pytest

from stitcher.geometry import least_squares
from stitcher.geometry.least_squares import NormalEquations


@pytest.mark.parametrize("most_dense", [0, 1000], ids=["sparse", "dense"])
def test_blocks_solve_as_the_whole_system_does(monkeypatch, most_dense):
    monkeypatch.setattr(least_squares, "_MOST_DENSE", most_dense)
    rng = np.random.default_rng(0)
    columns = np.array([rng.choice(12, 4, replace=False) for _ in range(30)])
    jacobian, residuals = rng.normal(size=(30, 5, 4)), rng.normal(size=(30, 5))
    whole = np.zeros((30, 5, 12))
    np.put_along_axis(whole, columns[:, None].repeat(5, 1), jacobian, 2)
    free = np.arange(12) > 1
    equations = NormalEquations.of(columns, jacobian, residuals, np.ones((30, 5)), (np.zeros(12), np.zeros(12)))
    expected = np.linalg.lstsq(whole.reshape(-1, 12)[:, free], -residuals.ravel())[0]
    assert equations.solve(free) == pytest.approx([0, 0, *expected], abs=1e-7)
    matrix = whole.reshape(-1, 12)[:, free]
    assert equations.log_determinant(free) == pytest.approx(np.linalg.slogdet(matrix.T @ matrix)[1])
