"""A photo as an elastic sheet: a spline of displacements that resists strain, and keeps straight edges straight.

The stiffness is that of a P-spline (Eilers and Marx): a price on the first and second differences of the knots.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

from stitcher.compose.warped_preview import WarpedPreview, as_field, field_points
from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats, Integers

MOST_STRAIN = 0.1  # the slope of the displacement, along x and along y
_MOST_BOW = 1 / 500  # of a straight edge's length
_LEAST_BOW = 1 / 4000  # of the diagonal: half a pixel of a screen that the photo fills
_SPANS = 16  # between knots, along the diagonal
_FIELD_CELLS = 96  # along the diagonal
_EDGE_POINTS = 1.5  # in each span that an edge crosses
# Stiffnesses, beside a weight of 1 for each cell of seam.
_STRETCHING, _BENDING = 0.1, 0.01
_STRAIGHTNESS = 100  # of a whole edge
_STEADINESS = 0.01  # share of that with which it resists being turned
_REACH = 0.25  # of the diagonal: how far a displacement carries
_YIELD = 0.7  # share of a bound from which on the sheet stiffens


@dataclass(frozen=True)
class Pulls:
    """Springs that draw points of a photo towards displacements."""

    places: Floats  # (n, 2)
    goals: Floats  # (n, 2)
    weights: Floats  # (n, 2, 2): a spring may be slack in one direction


@dataclass(frozen=True)
class _Edges:
    """Points along straight edges, edge after edge."""

    places: Floats  # (n, 2)
    edge: Integers  # (n,)
    trends: Floats  # (2, n): on each edge, a constant and a ramp of norm 1
    normals: Floats  # (n, 2)
    most_bows: Floats  # of each edge

    @classmethod
    def of(cls, ends: Floats, diagonal: float) -> "_Edges":
        along = ends[:, 1] - ends[:, 0]
        lengths = np.hypot(*along.T)
        counts = np.ceil(lengths / diagonal * _SPANS * _EDGE_POINTS).astype(int) + 2
        edge, starts = np.repeat(np.arange(len(ends)), counts), counts.cumsum() - counts
        share = (np.arange(len(edge)) - starts[edge]) / (counts[edge] - 1)
        trends = [each / np.sqrt(np.bincount(edge, each**2))[edge] for each in (np.ones_like(share), share - 0.5)]
        normals = along[:, ::-1] * (1, -1) / lengths[:, None]
        most_bows = np.maximum(_MOST_BOW * lengths, _LEAST_BOW * diagonal)
        return cls(ends[edge, 0] + share[:, None] * along[edge], edge, np.array(trends), normals[edge], most_bows)

    def bows(self, displacements: Floats) -> Floats:
        """How far displacements (n, 2) take each edge from a straight line, as a share of what is allowed."""
        aside, bows = np.vecdot(displacements, self.normals), np.zeros(len(self.most_bows))
        for trend in self.trends:
            aside -= trend * np.bincount(self.edge, trend * aside)[self.edge]
        np.maximum.at(bows, self.edge, np.abs(aside))
        return bows / self.most_bows


@dataclass(frozen=True)
class Mesh:
    """A quadratic B-spline. Lengths are in photo pixels."""

    size: tuple[float, float]
    knots: Floats  # (rows, columns, 2)
    edges: _Edges
    stretching: Floats  # the stiffness between each two neighbouring knots
    straightness: Floats  # of each edge

    @classmethod
    def at_rest(cls, size: tuple[float, float], edges: Floats) -> "Mesh":
        """`edges` are the ends (n, 2, 2) of what must stay straight."""
        diagonal = math.hypot(*size)
        columns, rows = (math.ceil(side / diagonal * _SPANS) + 2 for side in size)
        stretching = np.full(_lattice(rows, columns)[0].shape[1], _STRETCHING)
        knots = np.zeros((rows, columns, 2))
        return cls(size, knots, _Edges.of(edges, diagonal), stretching, np.full(len(edges), float(_STRAIGHTNESS)))

    def at(self, points: Floats) -> Floats:
        """The displacements of points (n, 2)."""
        return self.under(self.stencil(points))

    def under(self, stencil: tuple[Integers, Floats]) -> Floats:
        """The same from the points' `stencil`, which stays as it is while the sheet moves."""
        knots, shares = stencil
        return np.asarray(shares[:, None] @ self.knots.reshape(-1, 2).take(knots, 0))[:, 0]

    def pulled(self, pulls: Pulls) -> "Mesh":
        """The sheet in balance with some springs. It first stiffens wherever it is near a bound."""
        knots, shares = self.stencil(np.vstack([pulls.places, self.edges.places]))
        pulled, held = np.s_[: len(pulls.places)], np.s_[len(pulls.places) :]
        strains, bows = self._loads((knots[held], shares[held]))
        stretching = self.stretching * np.maximum(strains / _YIELD, 1) ** 3
        straightness = self.straightness * np.maximum(bows / _YIELD, 1) ** 2
        count, edges = self.knots.size // 2, self.edges
        # An edge is held by springs across it, less what they would do against shifting or turning it whole.
        across = np.sqrt(straightness / np.bincount(edges.edge))[edges.edge, None] * edges.normals
        weights = np.vstack([pulls.weights, across[:, None] * across[..., None]])
        pairs, products = (knots[..., None] * count + knots[:, None]).ravel(), shares[..., None] * shares[:, None]
        normal, sheet = np.empty((2, count, 2, count)), _sheet(self.knots.shape, stretching)
        for i, j in ((0, 0), (0, 1), (1, 1)):
            block = np.bincount(pairs, (products * weights[:, i, j, None, None]).ravel(), count**2).reshape(count, -1)
            normal[i, :, j] = normal[j, :, i] = block + sheet if i == j else block

        def forces(points: slice, vectors: Floats, groups: Integers | int, size: int) -> Floats:
            """On the knots (size, 2 · count), from forces (n, 2) at some of the points, summed by their groups."""
            index = (np.reshape(groups, (-1, 1, 1)) * 2 + np.arange(2)[:, None]) * count + knots[points, None]
            sums = np.bincount(index.ravel(), (vectors[..., None] * shares[points, None]).ravel(), size * 2 * count)
            return sums.reshape(size, 2 * count)

        trends = edges.trends * np.sqrt([1, 1 - _STEADINESS])[:, None]
        whole = np.vstack([forces(held, trend[:, None] * across, edges.edge, len(straightness)) for trend in trends])
        load = forces(pulled, np.vecdot(pulls.weights, pulls.goals[:, None]), 0, 1).T
        _, solved = cv2.solve(normal.reshape(2 * count, -1) - whole.T @ whole, load, flags=cv2.DECOMP_CHOLESKY)
        return Mesh(self.size, solved.reshape(2, -1).T.reshape(self.knots.shape), edges, stretching, straightness)

    def bounded(self) -> "Mesh":
        """Eased off as a whole, if stiffening was not enough to keep it within its bounds."""
        loads = self._loads(self.stencil(self.edges.places))
        return replace(self, knots=self.knots / max(float(each.max(initial=1)) for each in loads))

    def field(self, photo: WarpedPreview) -> Raster:
        points = field_points(photo, _FIELD_CELLS)
        (left, across), (top, down) = self._along(points[0, :, 0], 0), self._along(points[:, 0, 1], 1)
        rows = np.einsum("mk,mkcd->mcd", down, self.knots[top[:, None] + np.arange(3)])
        return as_field(points, np.einsum("nk,mnkd->mnd", across, rows[:, left[:, None] + np.arange(3)]))

    @property
    def _span(self) -> float:
        return math.hypot(*self.size) / _SPANS

    def _loads(self, on_edges: tuple[Integers, Floats]) -> tuple[Floats, Floats]:
        """The strain between neighbouring knots, which bounds the spline's, and each edge's bow; 1 is at the bound."""
        first, second = self.knots.reshape(-1, 2)[_lattice(*self.knots.shape[:2])[0]]
        return np.hypot(*(first - second).T) / (self._span * MOST_STRAIN), self.edges.bows(self.under(on_edges))

    def _along(self, values: Floats, axis: int) -> tuple[Integers, Floats]:
        """Along one axis, the first of the three knots that bear on each value, and their shares (n, 3).

        Past the outermost knots, the sheet moves with its edge.
        """
        spans = self.knots.shape[1 - axis] - 2
        place = ((values - (self.size[axis] - 1) / 2) / self._span + spans / 2).clip(0, spans - 1e-3)
        part, first = np.modf(place)
        return first.astype(int), np.column_stack([(1 - part) ** 2 / 2, 0.5 + part * (1 - part), part**2 / 2])

    def stencil(self, points: Floats) -> tuple[Integers, Floats]:
        """The nine knots that bear on each of the points (n, 2), and their shares."""
        (left, across), (top, down) = self._along(points[:, 0], 0), self._along(points[:, 1], 1)
        columns, (below, beside) = self.knots.shape[1], np.divmod(np.arange(9), 3)
        return (top * columns + left)[:, None] + (below * columns + beside), down[:, below] * across[:, beside]


def _sheet(shape: tuple[int, ...], stretching: Floats) -> Floats:
    """The matrix of a sheet's energy, for either axis of the displacement."""
    pairs, bending = _lattice(*shape[:2])
    sheet = _BENDING * bending
    sheet[pairs, pairs[::-1]] -= stretching
    anchor = _STRETCHING / (_REACH * _SPANS) ** 2
    sheet.flat[:: len(sheet) + 1] += np.bincount(pairs.ravel(), np.tile(stretching, 2)) + anchor
    return sheet


@lru_cache(maxsize=4)
def _lattice(rows: int, columns: int) -> tuple[Integers, Floats]:
    """The pairs (2, n) of neighbouring knots, and the matrix of a thin plate's bending energy."""
    index = np.arange(rows * columns).reshape(rows, columns)
    pairs = np.hstack([[index[:, 1:].ravel(), index[:, :-1].ravel()], [index[1:].ravel(), index[:-1].ravel()]])

    def energy(count: int, order: int) -> Floats:
        differences = np.diff(np.eye(count), order, axis=0)
        return differences.T @ differences

    return pairs, np.sum([math.comb(2, k) * np.kron(energy(rows, k), energy(columns, 2 - k)) for k in range(3)], 0)
