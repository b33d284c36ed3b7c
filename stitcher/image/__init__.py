"""Small operations on images: arrays in, arrays out."""
