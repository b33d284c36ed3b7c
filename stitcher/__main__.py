from stitcher.cli import run

run()
