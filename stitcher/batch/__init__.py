"""Finds every panorama in folder trees, and stitches each.

`run` holds the order: folders → grouping → stitching. `ledger` records what is done, and `shelf` keeps working data.
Grouping builds a `graph` (sittings, search, hints, weights) and splits it (spectrum, repeats).
Its jobs and stitching's go to `runners` (threads, or processes), or to a `cluster`.
"""
