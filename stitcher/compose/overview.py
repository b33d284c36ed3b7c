"""The whole picture at a glance: where its sky is, and what each part is worth to a viewer."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stitcher.compose.warped_preview import WarpedPreview, WrappedGrid
from stitcher.geometry.box import Box
from stitcher.geometry.canvas import Canvas
from stitcher.geometry.rotation import unit
from stitcher.image import grid
from stitcher.image.filters import grey_of
from stitcher.runtime.arrays import Floats, Integers, Mask, Pixels

_MOST_CELLS = 100_000
_SKY_EDGE = 22  # levels of blue across three cells; clouds differ from a clear sky in red and green, hardly in blue
_SKY_WARMTH = 1.12  # the most that red or green may exceed blue
_SKY_LIGHT = 0.8  # the least blue of a sky, as a share of the picture's upper quartile
_CLEAR_BLUE = 20  # levels by which blue exceeds the others in a sky that need not be light
_CLOUD_FLECKS = 0.1  # share of a cloud that may have other colours
_LEAST_SKY = 0.004  # share of the picture; a smaller piece is a window or a wall
_SKY_ALONE = 0.93  # share of sky in what borders a gap, for the gap to be sky too
SKY_WORTH, _PLAIN_WORTH, _SKYLINE_WORTH = 0.125, 0.5, 8  # where a cell full of detail is worth 1
_THIN_TIP, _WIDEST_TIP = 4, 40  # cells along the rim
_TAPER = 1.4  # times as wide four cells further in; such a subject ends within a few cells
_FULL_DETAIL = 40  # grey levels across three cells
_SKYLINE = 0.03  # of the picture's shorter side: the top of a subject, and the room that it needs above it
_SPHERE, _TILTED = 0.375, np.radians(15)  # the least height of a sphere, for its width; and the least tilt
_PINHOLES = 0.005  # share of the picture that they may take together
_NEARBY = (41, 15)  # cells; a sky changes less across than down
_SQUARE = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class Overview:
    canvas: Canvas
    is_closed: bool  # to within a cell
    colour: Pixels  # (rows, columns, channels)
    solid: Mask  # photos cover the whole cell
    down: Floats | None  # in the canvas's world; None for a flat subject, which has no sky

    @classmethod
    def of(cls, small: Canvas, colour: Pixels, solid: Mask, down: Floats | None, bounds: Floats) -> "Overview":
        """From a `mosaic`. It spans `bounds`, a rectangle of the projection's plane, as well."""
        box = small.box | small.box_around(bounds + np.array([[0.5], [-0.5]]) / small.scale)
        factor = math.ceil(math.sqrt(box.area / _MOST_CELLS))
        own, cells = small.box.reduced(factor), box.reduced(factor)

        def placed(values: Pixels) -> Pixels:
            values = cv2.copyMakeBorder(
                values, 0, -small.height % factor, 0, -small.width % factor, cv2.BORDER_REPLICATE
            )
            values = cv2.resize(values, (own.width, own.height), interpolation=cv2.INTER_AREA)
            margins = -cells.top, cells.bottom - own.bottom, -cells.left, cells.right - own.right
            return cv2.copyMakeBorder(values, *margins, cv2.BORDER_CONSTANT)

        solid = placed(solid.astype(np.float32)) > 1 - 0.5 / factor**2
        return cls(small.reduced(factor).cropped(cells), small.is_closed, np.atleast_3d(placed(colour)), solid, down)

    @cached_property
    def sky(self) -> Mask:
        """What is above the horizon, light, not warm, and reached from the picture's top without crossing an edge."""
        if self.down is None or not self.solid.any():
            return np.zeros_like(self.solid)
        red, green, blue = (np.ascontiguousarray(self.colour[..., k]) for k in (0, self.colour.shape[2] // 2, -1))
        high, light = self.solid & (self.sines(self.down) < 0), np.percentile(blue[self.solid][::7], 75)
        is_blue = cv2.subtract(blue, cv2.max(red, green)) > _CLEAR_BLUE
        coloured = high & (is_blue | (blue > _SKY_LIGHT * light) & (cv2.max(red, green) < _SKY_WARMTH * blue))
        at_top, at_rim = ~np.pad(self.solid, ((1, 0), (0, 0)))[:-1], ~grid.erode(self.solid, 1, edge=False)
        pieces, areas, seeds = pieces_of(coloured & (self._contrast(blue) < _SKY_EDGE), at_top | at_rim & is_blue)
        sky: Mask = ((seeds > 0) & (areas > _LEAST_SKY * np.count_nonzero(self.solid))).take(pieces)
        if not sky.any():
            return sky
        sky |= coloured & self._is_like(sky)  # slivers beside a subject
        sky |= coloured & grid.erode(grid.dilate(sky, 2) | ~self.solid, 2) & grid.dilate(sky, 2)  # the edges of clouds
        pieces, areas, unlike = pieces_of(self.solid & ~sky, ~coloured)  # a cloud floats, and has the sky's colours
        return sky | (unlike < _CLOUD_FLECKS * areas).take(pieces)

    @cached_property
    def skyness(self) -> Floats:
        """In each gap, the share of sky on its rim: where that is nearest, or else all around."""
        rim = self.solid & grid.dilate(~self.solid, 2)
        if not (self.sky & rim).any():
            return np.zeros(self.solid.shape, np.float32)
        clear = rim & (self.sky | self._tips())
        sky, both = (cv2.blur(each.astype(np.float32), (5, 5))[rim] for each in (clear, rim))
        nearest = cv2.blur(np.divide(sky, both, dtype=np.float32)[grid.nearest(rim)[1]], (5, 5))
        return np.maximum(nearest, self.spread(clear, rim))

    def _tips(self) -> Mask:
        """Where the rim of a gap only grazes a subject: what is as thin as an aerial, or tapers as a gable does."""
        subject, gaps = self.solid & ~self.sky, ~self.solid
        contact = subject & grid.dilate(gaps, 2)
        if not contact.any():
            return contact
        pieces, widths, _ = pieces_of(contact, contact)
        distances, nearest = grid.nearest(contact)
        deeper = subject & grid.dilate(gaps, 6) & ~grid.dilate(gaps, 4) & (distances < _WIDEST_TIP / 2)
        below = np.bincount(pieces[contact][nearest[deeper]], minlength=len(widths))
        is_tip = (widths <= 2 * _THIN_TIP) | (widths <= 2 * _WIDEST_TIP) & (below > _TAPER * widths)
        return contact & is_tip.take(pieces)

    @cached_property
    def open_sky(self) -> Mask:
        """The gaps that can be taken for sky."""
        return ~self.solid & (self.skyness > _SKY_ALONE)

    @cached_property
    def holes(self) -> Mask:
        """The gaps that photos surround."""
        border = np.full_like(self.solid, not self.is_tilted_sphere)
        border[1:-1, slice(None) if self.is_closed else slice(1, -1)] = False
        labels, areas, outside = pieces_of(~self.solid, border)
        return np.asarray(((areas > 0) & (outside == 0)).take(labels))

    @cached_property
    def pinholes(self) -> Mask:
        """The holes, other than in the sky, that are too small to be worth a crop. The smallest count first."""
        labels, areas, skies = pieces_of(self.holes, self.open_sky)
        areas[skies == areas] = 0
        order = np.argsort(areas, kind="stable")
        totals = areas[order].cumsum()[np.argsort(order)]
        return np.asarray(((areas > 0) & (totals <= _PINHOLES * np.count_nonzero(self.solid))).take(labels))

    @property
    def is_tilted_sphere(self) -> bool:
        """No crop along its rows could take off the nadir and leave the horizon."""
        is_sphere = self.is_closed and self.canvas.height > _SPHERE * self.canvas.width
        return is_sphere and self.down is not None and bool(self.down[1] < np.cos(_TILTED))

    @cached_property
    def pole(self) -> Floats | None:
        """Down or up, if the picture goes all round it, as a little planet does; None if it does not."""
        if self.down is None or self.canvas.projection.wraps:
            return None
        turns, axes = np.linspace(0, 2 * np.pi, 72)[:, None], np.linalg.svd(self.down[None])[2]
        horizon = np.cos(turns) * axes[1] + np.sin(turns) * axes[2]
        for pole in (self.down, -self.down):
            if self._all_in(self.holes & ~self.pinholes & ~self.open_sky, pole[None]):
                return pole
            if self._all_in(self.solid | self.holes, np.vstack([pole, horizon])):
                return pole
        return None

    def _all_in(self, region: Mask, rays: Floats) -> bool:
        cells = np.rint(self.canvas.canvas_from_world(rays))
        is_inside = ((cells >= 0) & (cells < region.shape[::-1])).all()
        return bool(is_inside and region[*cells.astype(int).T[::-1]].all())

    @cached_property
    def worth(self) -> Floats:
        """What a viewer loses with each cell. Sky is cheap, and what stands against the sky is dear."""
        detail = np.minimum(
            self._contrast(grey_of(self.colour.squeeze(2) if self.is_grey else self.colour)), _FULL_DETAIL
        )
        worth = np.where(self.sky, SKY_WORTH, _PLAIN_WORTH + detail * np.float32((1 - _PLAIN_WORTH) / _FULL_DETAIL))
        reach = max(1, round(_SKYLINE * min(self.solid.shape)))
        subject = self.solid & ~self.sky
        skyline = grid.dilate(self.sky, reach) & grid.dilate(subject, reach)
        return np.asarray(np.where(skyline, _SKYLINE_WORTH, worth) * (self.solid | skyline & self.open_sky), np.float32)

    @property
    def is_grey(self) -> bool:
        return bool(self.colour.shape[2] == 1)

    def spread(self, values: Pixels, known: Mask) -> Floats:
        """Values continued smoothly from the known cells to all, round the wrap too."""
        margin = self.canvas.width // 4 * self.is_closed
        weight = known.astype(np.float32)
        weighted = values * (weight[..., None] if values.ndim == 3 else weight)
        padded = (cv2.copyMakeBorder(each, 0, 0, margin, margin, cv2.BORDER_WRAP) for each in (weighted, weight))
        return _push_pull(*padded)[:, margin : margin + self.canvas.width].reshape(values.shape)

    def _is_like(self, known: Mask) -> Mask:
        """Which cells have the mean colour of the known ones nearby."""
        mask = known.view(np.uint8)
        counts, is_like = cv2.boxFilter(mask, cv2.CV_32F, _NEARBY, normalize=False), np.ones_like(known)
        for levels in cv2.split(self.colour)[::2]:
            sums = cv2.boxFilter(levels * mask, cv2.CV_32F, _NEARBY, normalize=False)
            is_like &= np.abs(sums - levels * counts) < _SKY_EDGE / 2 * counts
        return is_like

    def _contrast(self, levels: Pixels) -> Pixels:
        """The range of each cell's covered neighbours."""
        covered = self.solid * np.uint8(255)
        return cv2.subtract(cv2.dilate(levels & covered, _SQUARE), cv2.erode(levels | ~covered, _SQUARE))

    def sines(self, pole: Floats) -> Floats:
        """Of each cell's angle from the horizon, towards a pole."""
        step = 4
        cells = grid.cells_around(self.canvas.box, step)
        sines = unit(self.canvas.world_from_canvas(*grid.cell_centres(cells, step))) @ pole
        return grid.enlarge(sines.astype(np.float32), cells, step, self.canvas.box)


def mosaic(photos: Iterable[WarpedPreview], canvas: Canvas, owners: WrappedGrid | None = None) -> tuple[Pixels, Mask]:
    """The photos pasted on their canvas, on the cells that they own or else one over the other; and where they are."""
    colour, covered = None, np.zeros((canvas.height, canvas.width), bool)
    for photo in photos:
        if colour is None:
            colour = np.zeros(covered.shape + photo.colour.shape[2:], np.uint8)
        shown = owners.read(photo.box) == photo.id if owners else grid.erode(photo.covered, 1)
        for box in (photo.box.moved(offset, 0) for offset in canvas.wrap_offsets):
            if (part := box & canvas.box).area:
                cv2.copyTo(photo.colour[part.within(box)], shown[part.within(box)].view(np.uint8), colour[part.slices])
                covered[part.slices] |= shown[part.within(box)]
    assert colour is not None
    return colour, covered


def pieces_of(region: Mask, marked: Mask) -> tuple[Integers, Integers, Integers]:
    """Each cell's connected piece of the region; and for each piece its cells and its marked ones. Piece 0 has none."""
    count, labels = cv2.connectedComponents(region.view(np.uint8), connectivity=4)
    pieces = np.asarray(labels, np.intp)
    return pieces, np.bincount(pieces[region], minlength=count), np.bincount(pieces[region & marked], minlength=count)


def _push_pull(weighted: Floats, weight: Floats) -> Floats:
    """Each gap takes the mean of what is known at the finest scale that reaches it (Gortler et al., 1996)."""
    share = weight[..., None] if weighted.ndim == 3 else weight
    if max(weight.shape) <= 2:
        return np.broadcast_to(weighted.sum((0, 1)) / max(weight.sum(), 1e-20), weighted.shape).astype(np.float32)
    coarse = cv2.pyrUp(_push_pull(cv2.pyrDown(weighted), cv2.pyrDown(weight)), dstsize=Box.of(weight)[2:])
    trust = np.minimum(8 * share, 1)
    return np.asarray(weighted * (trust / np.maximum(share, 1e-20)) + coarse * (1 - trust))
