#!/bin/sh -e
# Hugin's usual steps for a script, at the photos' own resolution: hugin.sh PHOTO... writes out.jpg here.
pto_gen -o out.pto "$@"
cpfind --multirow -o out.pto out.pto
cpclean -o out.pto out.pto
autooptimiser -a -m -l -s -o out.pto out.pto
pano_modify --canvas=AUTO --crop=AUTO -o out.pto out.pto
nona -m TIFF_m -o layer out.pto
enblend --compression=92 -o out.jpg layer*.tif
