"""Straight edges, by a Hough transform."""

import cv2
import numpy as np

from stitcher.arrays import Floats, Pixels

_CANNY = (30, 80)  # thresholds on Sobel's gradient, which is some three times the step in grey levels
_SHORTEST_OUTLINE = 30  # pixels, there and back
_HOUGH_STEP = np.radians(1)


def upright_edges(grey: Pixels, shortest: int) -> Floats:
    """The ends (n, 2, 2) of the straight edges within 27° of the image's columns that span so many rows."""
    across, along = cv2.spatialGradient(cv2.GaussianBlur(grey, (3, 3), 0))
    strength = np.abs(across)
    edges = cv2.Canny(across, along, *_CANNY) * (strength >= 2 * np.abs(along))
    # Specks of foliage would line up by chance, and take most of the time.
    long = np.zeros_like(edges)
    for outline in cv2.findContours(edges, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]:
        if len(outline) > _SHORTEST_OUTLINE:
            cv2.polylines(long, [outline], False, (255,))
    lines = cv2.HoughLinesP(long, 1, _HOUGH_STEP, shortest * 2 // 3, minLineLength=shortest, maxLineGap=shortest // 8)
    return np.zeros((0, 2, 2)) if lines is None else _on_edge(lines.reshape(-1, 2, 2), strength)


def _on_edge(lines: Floats, strength: Floats) -> Floats:
    """Upright lines (n, 2, 2) with their ends moved to sub-pixel places; Hough's whole pixels lean by a degree."""
    share = np.linspace(0, 1, 24)
    x, y = np.rint(lines[:, 0] + share[:, None, None] * (lines[:, 1] - lines[:, 0])).astype(int).T
    beside = x[..., None] + np.arange(-2, 3)
    weights = strength[y[..., None], beside.clip(0, strength.shape[1] - 1)].astype(float) ** 2 + 1e-6
    ridge = (beside * weights).sum(-1) / weights.sum(-1)
    middle, rise = y.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    lean = (ridge * rise).sum(1, keepdims=True) / np.maximum((rise * rise).sum(1, keepdims=True), 1)
    return np.stack([ridge.mean(1, keepdims=True) + lean * (lines[..., 1] - middle), lines[..., 1]], -1)
