"""States a photo's gain in Hugin's terms.

Our gain is a factor on the stored values. With a linear response so is Hugin's, which is
2^Eev / (Er, 1, Eb) / (1 + Vb·r² + Vc·r⁴ + Vd·r⁶), where r is 1 in the corners.
"""

import numpy as np

from stitcher.geometry import grid
from stitcher.geometry.box import Box
from stitcher.records.composition import Layer

LINEAR_RESPONSE = 1  # the `Rt` of an `i` line
_DECIMALS = 4  # finer than 8 bits show, and coarse enough for photos of one lens to come out equal


def photometry_of(layer: Layer) -> dict[str, float]:
    """The nearest that Hugin has: its vignetting is round, and ours need not be."""
    field, lens = layer.gain, layer.camera.lens
    points = field.to_photo(grid.cell_points(Box(0, 0, *field.pixels.shape[1::-1])))
    gains = np.broadcast_to(np.atleast_3d(field.pixels), (*points.shape[:2], 3)).astype(float)
    shown = lens._replace(circle=0).shows(points)
    radii2 = ((2 * points[shown] + 1 - (lens.width, lens.height)) ** 2).sum(-1) / lens.diagonal**2
    red, green, blue = gains[shown].T
    terms = np.polynomial.polynomial.polyfit(radii2, 1 / green, 3)
    values = (-np.log2(terms[0]), np.mean(green / red), np.mean(green / blue), *terms / terms[0])
    return dict(zip(("Eev", "Er", "Eb", "Va", "Vb", "Vc", "Vd"), np.round(values, _DECIMALS).tolist(), strict=True))
