"""From a plan to pixels. Each full-size pixel is touched once."""
