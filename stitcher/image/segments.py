"""Straight edges in any direction, by the line segment detector of von Gioi et al."""

import math
from collections import defaultdict

import cv2
import numpy as np

from stitcher.image.raster import Raster
from stitcher.runtime.arrays import Floats

_PIXELS = 40_000  # at which edges are looked for
_SHORTEST_PIECE, _SHORTEST = 0.015, 0.04  # of the diagonal
_MOST_PIECES = 150
_OFF_LINE = 0.002  # of the diagonal: how far a piece's ends may lie from the line that it continues
_LONGEST_GAP = 1.0  # times the length of the two pieces around it


def straight_edges(grey: Raster) -> Floats:
    """Their ends (n, 2, 2) in the photo. An edge that something hides or crosses in places is one edge."""
    scale, diagonal = min(math.sqrt(_PIXELS / grey.pixels.size), 0.8), math.hypot(*grey.pixels.shape)
    found = cv2.createLineSegmentDetector(cv2.LSD_REFINE_NONE, scale).detect(grey.pixels)[0]
    ends = np.zeros((0, 2), np.complex64) if found is None else found.reshape(-1, 4).view(np.complex64)
    lengths = np.abs(ends[:, 1] - ends[:, 0])
    longest = np.argsort(-lengths)[: min(_MOST_PIECES, int((lengths > _SHORTEST_PIECE * diagonal).sum()))]
    ends = _joined(ends[longest], _OFF_LINE * diagonal)
    ends = ends[np.abs(ends[:, 1] - ends[:, 0]) > _SHORTEST * diagonal]
    return grey.to_photo(np.stack([ends.real, ends.imag], -1))


def _joined(ends: Floats, tolerance: float) -> Floats:
    """Pieces (n, 2) as x + iy, the longest first, with those that continue one another made one."""
    spans, middles = ends[:, 1] - ends[:, 0], ends.mean(1)
    lengths, chords = np.abs(spans), middles[:, None] - middles
    apart = np.abs(chords)
    # Two pieces are in line if each lies along the chord between their middles.
    along = np.abs((spans[:, None] * chords.conj()).imag) < 2 * tolerance * apart
    both = lengths[:, None] + lengths
    linked = along & along.T & (apart < both * (0.5 + _LONGEST_GAP)) & (apart > both * 0.4)
    pieces, neighbours = ends.tolist(), defaultdict(list)
    for piece, other in np.argwhere(linked).tolist():
        neighbours[piece].append(other)
    joined, free = [], set(range(len(pieces)))
    for first, (start, end) in enumerate(pieces):
        if first not in free:
            continue
        free.remove(first)
        points, waiting = [start, end], list(neighbours[first])
        for other in waiting:  # grows on the way
            if other not in free:
                continue
            trial = sorted(points + pieces[other], key=lambda point: (point / (end - start)).real)
            chord = trial[-1] - trial[0]
            if max(abs(((point - trial[0]) / chord).imag) for point in trial) * abs(chord) < 2 * tolerance:
                points = trial
                free.remove(other)
                waiting += neighbours[other]
        joined.append((points[0], points[-1]))
    return np.array(joined, complex).reshape(-1, 2)
