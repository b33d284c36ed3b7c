"""One job through the Python API, with nothing set up around it: python api.py JSON"""

import json
import sys

import stitcher

photos, output, options = json.loads(sys.argv[1])
project, layers = options.pop("project", None), options.pop("layers", None)
panorama = stitcher.stitch(photos, **options)
panorama.save(output)
if project:
    panorama.save_project(project)
if layers:
    panorama.save_layers(layers)
