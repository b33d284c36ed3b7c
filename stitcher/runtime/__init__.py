"""Threads, progress, errors and the process. Nothing here knows of photos."""
