"""From photos to cameras: features, matches, pairs and the adjustment of all of them together."""
