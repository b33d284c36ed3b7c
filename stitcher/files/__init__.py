"""Photos in, panoramas out: everything that touches a file."""
