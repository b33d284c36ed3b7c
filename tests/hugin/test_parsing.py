"""What Hugin really writes is read; anything else is named, with its line."""

import re

import numpy as np
import pytest

import stitcher
from stitcher import StitchError
from stitcher.api.projects import read_project
from tests import scenes
from tests.hugin import pto_tools as tools

TEXT = """# hugin project file
#hugin_ptoversion 2
p f1 w400 h140 v100  k0 E0 R0 S4,390,3,130 n"TIFF_m c:LZW r:CROP"
m i0

# image lines
#-hugin  cropFactor=1
i w96 h72 f0 v60 Eev0 Er1 r0 p0 y-20 TrX0 TrY0 TrZ0 Tpy0 j0 a0 b-1e-02 c0 d1 e0 g0 t0 Vb0  Vm5 n"my photos/左 y5.jpg"
#-hugin  cropFactor=1
i w96 h72 f0 v=0 Eev0 Er1 r1 p2 y20 TrX0.1 TrY0 TrZ0 Tpy0 j1 a=0 b=0 c=0 d=0 e=0 g=0 t=0 S2,90,2,70 n"my photos\\b.jpg"
v y1
v
c n1 N0 x10 y30 X70.5 Y31 t0
c n0 N0 x10 y30 X10 Y61 t1
k i0 t1 p"60 10 90 10 90 40"
#hugin_enblendOptions\x20
#hugin_outputLDRBlended true
#hugin_outputLDRLayers false
"""
VARIANTS = [TEXT.replace(" R0 ", f" R0 {kind} ") for kind in ("T", "TUINT8", "TFLOAT")]


@pytest.fixture
def written(tmp_path):
    (tmp_path / "my photos").mkdir()
    for name, yaw in (("左 y5.jpg", -20), ("b.jpg", 20)):
        tools.store(tmp_path / "my photos" / name, scenes.photograph(scenes.sphere_world(), yaw, size=(96, 72)).pixels)

    def write(text):
        (path := tmp_path / "p.pto").write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    return write


@pytest.mark.parametrize("text", [TEXT, TEXT.replace("\n", "\r\n"), "\ufeff" + TEXT, TEXT + "*\nanything", *VARIANTS])
def test_hugins_own_forms_are_read(written, text):
    project = read_project(written(text))
    first, second = project.alignment.cameras.values()
    assert first.lens == second.lens
    assert (second.lens.b, second.lens.shift_x) == (-0.01, 1)
    assert np.allclose(second.rotation, scenes.rotation(20, 2, 1))
    assert project.crop == (4, 3, 390, 130)
    (pair,) = project.alignment.pairs
    assert (pair.points.in_a.tolist(), pair.points.in_b.tolist()) == ([[70.5, 31]], [[10, 30]])
    assert project.notes == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("p f1", "p f7", "3: the projection f7"),
        ("p f1", 'p f19 P"50 0 0"', "3: this Panini"),
        ("v100", "v400", "3: v must be from"),
        ("w400", "w4.5", "3: w must be a whole number"),
        ("S4,390", "S500,600", "3: the crop S lies outside"),
        ("S4,390,", "S4,", "3: S must be four numbers"),
        ("m i0", "p f0 w9 h9 v9", "4: there is a second p line"),
        ("m i0", "o f0", "4: this is no line of a Hugin project"),
        ("f0 v60", "f21 v60", "8: the lens type f21"),
        ("b-1e-02", "b1", "8: the lens terms"),
        ("g0", "g0.2", "8: shear"),
        ("y-20", "y-nan", "8: y must be from"),
        ("y-20", "y-2O", "8: y must be a number"),
        ("y-20", "", "8: y is missing"),
        ("TrZ0", "TrZ-1", "8: the camera has moved onto"),
        ('y5.jpg"', "y5.jpg", "8: .* is not a name with a value"),
        ("v=0", "v=1", "10: v is linked to image 1"),
        ("b.jpg", "gone.jpg", "10: .*gone.jpg does not exist"),
        ("c n1", "c n2", "13: n must be from 0 to 1"),
        (' 40"', '"', "15: p must be pairs"),
        ("cropFactor=1", "disabled", "8: every photo is switched off"),
    ],
)
def test_an_error_names_the_line(written, old, new, message):
    with pytest.raises(StitchError, match=f"p.pto, line {message}"):
        stitcher.stitch([written(TEXT.replace(old, new))])


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        ("Eev0", "Eev1", "fitted anew"),
        ("R0", "R1", "high dynamic range"),
        ("m i0", "m i5", "interpolation"),
        ("y20", "y=0", "only stacks of different exposures"),
        ("Vm5", 'Vf"flat.tif"', "no effect: Vf"),
        ("LDRLayers false", "LDRExposureBlended true", "no effect: outputLDRExposureBlended"),
        ("Options ", "Options -l 9", "no effect: enblendOptions"),
        ("cropFactor=1\ni w96 h72 f0 v60", "disabled\ni w96 h72 f0 v60", "left out: 0"),
    ],
)
def test_what_is_not_honoured_is_named(written, old, new, note):
    (found,) = stitcher.stitch([written(TEXT.replace(old, new))]).notes
    assert note in found


def test_damaged_bytes_are_read_or_refused_with_a_line_number(written):
    rng, refusals = np.random.default_rng(0), []
    for _ in range(400):
        data, (start, source) = TEXT.encode(), rng.integers(len(TEXT), size=2)
        patch = (b"", rng.bytes(rng.integers(1, 4)), data[source : source + 9])[rng.integers(3)]
        try:
            read_project(written(data[: start + 1] + patch + data[start + rng.choice([1, 2, 20, 9999]) :]))
        except StitchError as error:
            refusals.append(str(error))
    assert len(refusals) > 100
    assert all(re.search(r"p\.pto, line \d+: ", refusal) for refusal in refusals)


def test_wild_numbers_are_rendered_or_refused(written):
    rng, rendered = np.random.default_rng(0), 0
    numbers = list(re.finditer(r'(?<=[a-zXYZS ,])-?\d[\d.e-]*(?=[ ,"\n])', TEXT))
    for _ in range(60):
        at = numbers[rng.integers(len(numbers))]
        value = rng.choice(["0", "1", "2", "-1", "0.002", "9", "90", "179", "-180", "3000", "1e6", "1e300"])
        try:
            panorama = stitcher.stitch([written(TEXT[: at.start()] + value + TEXT[at.end() :])], max_megapixels=0.1)
        except StitchError as error:
            assert "p.pto" in str(error)
        else:
            assert panorama.to_array().shape == (panorama.height, panorama.width, 3)
            rendered += 1
    assert rendered > 20
