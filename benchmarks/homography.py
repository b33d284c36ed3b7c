"""Race `find_homography` against OpenCV's estimators, for accuracy and time.

    python benchmarks/homography.py [FOLDER]

FOLDER holds sequences as the Oxford affine set does, one a sub-folder: img1.png, img2.png, … and H1to2p.xml, …
The error is the mean distance from the true mapping, in pixels, over the part of photo a that photo b sees.
"""

import sys
import time
from pathlib import Path

import cv2
import numpy as np

from stitcher.geometry.homography import find_homography, transform

THRESHOLD = 3.0  # pixels
SIZE = np.array([1000, 750])  # of the photos with planted outliers
NOISE = 0.7  # pixels, in each coordinate of both photos
TRIALS = 100  # for each row with planted outliers
SHUFFLES = 50  # of each Oxford pair's matches, since OpenCV takes no seed

METHODS = {
    "ours": lambda a, b: find_homography(a, b, THRESHOLD).matrix,
    "RANSAC": lambda a, b: cv2.findHomography(a, b, cv2.RANSAC, THRESHOLD)[0],
    "MAGSAC": lambda a, b: cv2.findHomography(a, b, cv2.USAC_MAGSAC, THRESHOLD)[0],
}


def overlap(truth, size_a, size_b):
    """A grid of the points of a that b sees."""
    grid = np.mgrid[0:1:20j, 0:1:20j].reshape(2, -1).T * size_a
    mapped = transform(truth, grid)
    return grid[((mapped >= 0) & (mapped <= size_b)).all(axis=1)]


def planted(count, outlier_share):
    """Trials of (a, b, truth, points to judge at), with matches made up."""
    rng = np.random.default_rng(0)
    corners = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]] * SIZE)
    for _ in range(TRIALS):
        truth = cv2.getPerspectiveTransform(corners, np.float32(corners + rng.uniform(-0.15, 0.15, (4, 2)) * SIZE))
        a = rng.random((count, 2)) * SIZE
        b = transform(truth, a)
        wrong = rng.permutation(count)[: round(count * outlier_share)]
        b[wrong] = rng.random((len(wrong), 2)) * SIZE
        yield *rng.normal((a, b), NOISE), truth, overlap(truth, SIZE, SIZE)


def oxford(sequence):
    """Each pair's name and its trials, with SIFT matches."""
    sift, rng = cv2.SIFT_create(2000, enable_precise_upscale=True), np.random.default_rng(0)
    first = cv2.imread(sequence / "img1.png", cv2.IMREAD_GRAYSCALE)
    keypoints_a, descriptors_a = sift.detectAndCompute(first, None)
    for number in range(2, 2 + len(list(sequence.glob("H1to*p.xml")))):
        other = cv2.imread(sequence / f"img{number}.png", cv2.IMREAD_GRAYSCALE)
        keypoints_b, descriptors_b = sift.detectAndCompute(other, None)
        neighbours = cv2.BFMatcher().knnMatch(descriptors_a, descriptors_b, k=2)
        matches = [best for best, second in neighbours if best.distance < 0.8 * second.distance]
        points = np.array([(keypoints_a[match.queryIdx].pt, keypoints_b[match.trainIdx].pt) for match in matches])
        storage = cv2.FileStorage(str(sequence / f"H1to{number}p.xml"), cv2.FILE_STORAGE_READ)
        truth = storage.getFirstTopLevelNode().mat()
        judged = overlap(truth, first.shape[::-1], other.shape[::-1])
        trials = [(*rng.permutation(points).swapaxes(0, 1).copy(), truth, judged) for _ in range(SHUFFLES)]
        yield f"{sequence.name} 1-{number}, {len(matches)} matches", trials


def race(trials):
    """The median error (px) and the median time (ms) of each method."""
    results = np.empty((len(trials), 2, len(METHODS)))
    for column, method in enumerate(METHODS.values()):
        for row, (a, b, truth, judged) in enumerate(trials):
            start = time.perf_counter()
            matrix = method(a, b)
            elapsed = time.perf_counter() - start
            offsets = np.inf if matrix is None else transform(matrix, judged) - transform(truth, judged)
            results[row, :, column] = np.linalg.norm(np.atleast_2d(offsets), axis=1).mean(), 1000 * elapsed
    return np.median(results, axis=0)


def print_row(name, errors, times):
    cells = [*errors, errors[0] / errors[1:].min(), *times, times[0] / times[1]]
    print(f"| {name} | " + " | ".join(f"{cell:.2f}" for cell in cells) + " |")


def main():
    cv2.setNumThreads(1)
    heads = ["Data", *(f"{name}, px" for name in METHODS), "÷ better", *(f"{name}, ms" for name in METHODS), "÷ RANSAC"]
    print("| " + " | ".join(heads) + " |\n" + "|---" * len(heads) + "|")
    for count in (100, 500):
        for share in (0, 0.2, 0.4, 0.6, 0.8):
            print_row(f"{count} matches, {share:.0%} outliers", *race(list(planted(count, share))))
    for folder in sys.argv[1:]:
        results = []
        for first in sorted(Path(folder).glob("*/img1.png")):
            for name, trials in oxford(first.parent):
                results.append(race(trials))
                print_row(name, *results[-1])
        print_row("Oxford, mean", *np.mean(results, axis=0))


if __name__ == "__main__":
    main()
