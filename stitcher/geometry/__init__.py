"""Arrays in, arrays out.

Pixels are full-resolution and upright, with centres at integers. Axes run x right, y down, z forward.
A transform is named by its direction: `b_from_world @ world_from_a`.
"""
