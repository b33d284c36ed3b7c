"""cv2.Stitcher with its defaults: python opencv.py PANORAMA|SCANS OUTPUT PHOTO..."""

import sys

import cv2

mode, output, *photos = sys.argv[1:]
status, panorama = cv2.Stitcher.create(getattr(cv2, f"Stitcher_{mode}")).stitch([cv2.imread(name) for name in photos])
if status != cv2.Stitcher_OK or not cv2.imwrite(output, panorama):
    sys.exit(f"cv2.Stitcher failed with status {status}")
