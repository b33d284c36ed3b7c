"""Our projects in Hugin's programs, and Hugin's conventions in ours."""

import numpy as np
import pytest

import stitcher
from stitcher.model.options import PROJECTIONS
from tests import scenes
from tests.hugin import pto_tools as tools

pytestmark = tools.needs_hugin

POINTS = np.random.default_rng(0).uniform((0, 0), scenes.SIZE, (20, 2))
ORIENTATIONS = (6, 1, 8, 3)


@pytest.fixture(scope="module")
def turning(tmp_path_factory):
    folder, flaws = tmp_path_factory.mktemp("turning"), {"distortion": -0.03, "vignetting": 0.25}
    poses = ((-30, 12, 2, 0.75), (-5, 8, -3, 1), (20, 14, 1, (1.2, 1.1, 0.9)), (42, 10, 0, 1))
    views = [scenes.photograph(scenes.sphere_world(), *pose[:3], gain=pose[3], **flaws) for pose in poses]
    names = ("a v5 y=0.jpg", "bäume.jpg", "写真 3.jpg", "d#.jpg")
    return [tools.store(folder / n, view.pixels, o) for n, view, o in zip(names, views, ORIENTATIONS, strict=True)]


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flat")
    poses = (((500, 500), 0, 1, (0, 0)), ((780, 520), 4, 1.1, (1e-4, 0)), ((760, 740), -3, 0.95, (0, 1e-4)))
    views = [scenes.scan(scenes.flat_world(), centre, turn, zoom=zoom, tilt=tilt) for centre, turn, zoom, tilt in poses]
    return [tools.store(folder / f"{k}.jpg", view.pixels, ORIENTATIONS[k]) for k, view in enumerate(views)]


def assert_maps_alike(panorama, path):
    for k, photo in enumerate(panorama.photos):
        theirs = tools.pano_trafo(path, k, tools.stored_points(POINTS, scenes.SIZE, photo.orientation))
        assert np.abs(panorama.panorama_from_photo(POINTS, k) - theirs).max() < 0.01
        assert np.abs(panorama.photo_from_panorama(theirs, k) - POINTS).max() < 0.01


@pytest.fixture(scope="module")
def solved(turning):
    stitcher.stitch(turning).save_project(path := turning[0].with_name("solved.pto"))
    return path


@pytest.mark.parametrize("projection", PROJECTIONS[1:])
def test_pano_trafo_agrees_in_every_projection(solved, tmp_path, projection):
    panorama = stitcher.stitch([solved], projection=projection, local_warp=False)
    assert panorama.describe()["projection"] == projection
    panorama.save_project(path := tmp_path / "ours.pto")
    assert_maps_alike(panorama, path)
    assert_maps_alike(stitcher.stitch([path], local_warp=False), path)


@pytest.mark.parametrize(("photos", "mode"), [("turning", "rotation"), ("flat", "flat")])
def test_hugin_accepts_our_project_and_renders_our_picture(request, tmp_path, photos, mode):
    panorama = stitcher.stitch(request.getfixturevalue(photos), mode=mode, crop=False, local_warp=False)
    panorama.save_project(path := tmp_path / "ours.pto")
    assert_maps_alike(panorama, path)
    report = tools.run("checkpto", path)
    assert "All images are connected" in report
    assert float(report.split("Mean error")[1].split()[1]) < 0.3
    left, _, top, _ = tools.crop_of(path)
    ours, theirs = (
        panorama.to_array(alpha=True),
        tools.enblend(tools.nona(path), panorama.width, panorama.height, left, top),
    )
    assert max(tools.overhang(ours, theirs), tools.overhang(theirs, ours)) <= 1
    assert tools.difference(ours, theirs) < 1.5


def test_enblend_takes_our_layers(solved, tmp_path):
    panorama = stitcher.stitch([solved], crop=False)
    theirs = tools.enblend(panorama.save_layers(tmp_path / "layers"), panorama.width, panorama.height)
    ours = panorama.to_array(alpha=True)
    assert max(tools.overhang(ours, theirs), tools.overhang(theirs, ours)) <= 1
    assert tools.difference(ours, theirs) < 1


@pytest.mark.parametrize(
    ("panorama", "image"),
    [
        ("f2 w801 h281 v112", "a0.01 b-0.03 c0.02 d7 e-11"),
        ("f1 w801 h300 v360 S100,700,21,280", "y130 p5 r100"),
        ("f0 w900 h700 v100", "TrX0.2 TrY-0.1 TrZ0.3 y8 p-5 r3"),
        ("f2 w900 h450 v360", "TrX0.2 TrY-0.1 TrZ0.15 Tpy25 Tpp-70 y20 p-65 r3"),
        ("f2 w900 h450 v360", "f3 v150 b-0.02 d3 y10 p20 r30"),
        ("f4 w700 h700 v300", "f2 v200 S70,410,10,350 e4 p10"),
        ('f19 w800 h400 v120 P"100 0 0"', "y20 p10"),
    ],
)
@pytest.mark.parametrize("orientation", [1, 6])
def test_we_read_hugins_geometry_and_write_it_back(tmp_path, panorama, image, orientation):
    tools.store(tmp_path / "0.jpg", scenes.photograph(scenes.sphere_world()).pixels, orientation)
    given = tools.project(tmp_path, [image + " w360 h480" * (orientation == 6)], panorama)
    ours = stitcher.stitch([given])
    assert_maps_alike(ours, given)
    ours.save_project(tmp_path / "ours.pto")
    assert_maps_alike(ours, tmp_path / "ours.pto")


TRIANGLE = 'p"300 60 470 180 280 300"'


@pytest.mark.parametrize(
    ("images", "more"),
    [
        (["y-30", "y0 S40,400,30,300", "y30 f2 v70 S90,410,10,330"], ""),
        (["y-30", "y0 v=0", "y30"], f"k i0 t4 {TRIANGLE}\nk i2 t0 {TRIANGLE}"),
        *(([f"y-30 {key}0", f"y0 {key}=0", "y30"], f"k i0 t4 {TRIANGLE}") for key in ("a", "d", "Vb", "Ra", "Eev")),
        (["y-30 a0", "y0 a=0 d0", "y30 d=1"], f"k i2 t4 {TRIANGLE}"),
        (["y-30", "y0", "y30"], f"k i0 t1 {TRIANGLE}"),
        (["y-30 j0", "y-20 j=0", "y0 j1"], f'k i0 t3 {TRIANGLE}\nk i1 t2 p"20 20 150 40 60 200"'),
    ],
)
def test_masks_and_crops_hide_what_they_hide_in_nona(tmp_path, images, more):
    tools.row(tmp_path)
    given = tools.project(tmp_path, images, more=more)
    panorama = stitcher.stitch([given])
    panorama.save_project(again := tmp_path / "ours.pto")
    ours = [tools.placed(layer, 800, 280) for layer in panorama.save_layers(tmp_path / "layers")]
    for path in (given, again):
        theirs = [tools.placed(layer, 800, 280) for layer in tools.nona(path)]
        for one, other in zip(ours, theirs, strict=True):
            assert tools.overhang(one, other) <= 1
            assert tools.overhang(other, one) <= 5  # we keep the cubic kernel clear of hidden pixels; nona reweights it
