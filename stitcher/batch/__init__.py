"""Finds every panorama in folder trees, and stitches each. `run` holds the order: folders, grouping, stitching."""
