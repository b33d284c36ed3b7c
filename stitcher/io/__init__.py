"""Photos in, panoramas out: everything that decodes or encodes a file."""
