"""Finds every panorama in folder trees, and stitches each.

folders → sittings → search → grouping (spectrum, repeats) → stitching; `run` holds the order, `ledger` what is done.
"""
