"""The largest job that is taken on. Anything larger is refused before memory is set aside for it."""

MAX_PHOTO_PIXELS = 1_000_000_000  # over twice a 400 MP pixel-shift frame; 6 GB at 16 bits
MAX_PHOTOS = 10_000  # a 100-gigapixel panorama takes a few thousand
MAX_CANVAS_PIXELS = 100_000_000_000
MAX_CANVAS_SIDE = 2_000_000  # pixels; one strip of such a canvas takes gigabytes
MAX_PROJECT_BYTES = 200_000_000  # that many photos with all their control points take a quarter of it
