"""From cameras to pixels. Everything is decided on a small canvas; full-size pixels are touched once."""
