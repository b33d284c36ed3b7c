"""From an alignment to a plan. Everything is decided on a small canvas."""
