"""From views to the view graph: which photos overlap, and at which points."""
