"""Rotation matrices, many at once. OpenCV takes one at a time, and scipy is slow to import."""

import numpy as np

from stitcher.arrays import Floats


def unit(vectors: Floats) -> Floats:
    normalised: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return normalised


def cross_matrix(vectors: Floats) -> Floats:
    """Matrices (..., 3, 3) such that `cross_matrix(v) @ w` is v × w."""
    matrices = np.zeros((*vectors.shape, 3))
    for axis, (row, column) in enumerate(((2, 1), (0, 2), (1, 0))):
        matrices[..., row, column], matrices[..., column, row] = vectors[..., axis], -vectors[..., axis]
    return matrices


def rotation_about(vectors: Floats) -> Floats:
    """Rotations (..., 3, 3) about vectors (..., 3), by their length in radians (Rodrigues)."""
    cross, turns = cross_matrix(vectors), np.linalg.norm(vectors, axis=-1)[..., None, None] / np.pi
    rotations: Floats = np.eye(3) + np.sinc(turns) * cross + np.sinc(turns / 2) ** 2 / 2 * cross @ cross
    return rotations


def best_rotation(rays_a: Floats, rays_b: Floats) -> Floats:
    """The rotations b_from_a (..., 3, 3) that best carry unit rays (..., n, 3) onto their partners (Kabsch)."""
    left, _, right = np.linalg.svd(rays_b.swapaxes(-1, -2) @ rays_a)
    left[..., 2] *= np.linalg.det(left @ right)[..., None]
    rotations: Floats = left @ right
    return rotations
