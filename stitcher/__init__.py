"""A fast panorama stitcher with no options to learn."""

__version__ = "0.1.0"
