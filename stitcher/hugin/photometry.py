"""States a photo's gain in Hugin's terms.

Our gain is a factor on the stored values. With a linear response so is Hugin's, which is
2^Eev / (Er, 1, Eb) / (1 + Vb·r² + Vc·r⁴ + Vd·r⁶), where r is 1 in the corners.
"""

import numpy as np
from numpy.polynomial.polynomial import polyfit, polyval

from stitcher.image import grid
from stitcher.model.plan import Layer

LINEAR_RESPONSE = 1  # the `Rt` of an `i` line
_DECIMALS = 5  # about a step of 16 bits


def photometry_of(layer: Layer) -> dict[str, float]:
    """The nearest that Hugin has: the round part of the lens's shading, and the mean of what is left of the gain."""
    radii2 = np.linspace(0, 1)
    terms = polyfit(radii2, np.exp(-polyval(radii2, [0, *layer.exposure.shading[:3]])), 3)
    terms /= terms[0]
    field, lens = layer.gain, layer.camera.lens
    points = field.to_photo(grid.cell_points(field.box))
    shown = lens.shows(points)
    radii2 = ((2 * points[shown] + 1 - (lens.width, lens.height)) ** 2).sum(-1) / lens.diagonal**2
    rest = np.atleast_3d(field.pixels)[shown] * polyval(radii2, terms)[:, None]
    red, green, blue = np.broadcast_to(rest.mean(0), 3)
    values = (np.log2(green), green / red, green / blue, *terms)
    return dict(zip(("Eev", "Er", "Eb", "Va", "Vb", "Vc", "Vd"), np.round(values, _DECIMALS).tolist(), strict=True))
