"""Hugin's project format, `.pto`."""
