"""Bracketed exposures, of a room whose windows are 32 times as bright as its walls."""

from functools import cache

import cv2
import numpy as np
import OpenEXR
import pytest
from PIL import Image
from PIL.TiffImagePlugin import IFDRational

from stitcher import StitchError, stitch, stitch_batch
from stitcher.image.response import Response
from stitcher.io.colour import adobe_rgb_profile
from tests import scenes
from tests.cards import groups_of, save_all

WINDOWS, STOPS = 32, (-4, -2, 0)
SHAKES = ((0.5, -0.3, 0.4), (0, 0, 0), (-0.4, 0.5, -0.3))  # degrees of yaw, pitch and roll


@cache
def room(plain_walls=False):
    """The light, and where the windows are."""
    world = scenes.sphere_world()
    windows = np.zeros(world.pixels.shape[:2], np.float32)
    for left in range(100, scenes.SPHERE_WIDTH, 270):
        windows[690:830, left : left + 110] = 1
    light = (world.pixels / np.float32(255)) ** 2.2
    if plain_walls:
        light[640:880][windows[640:880] == 0] = 0.15
    return [scenes.World(each, world.locate) for each in (light * (1 + (WINDOWS - 1) * windows[..., None]), windows)]


def stored(light):
    """A camera's curve, with a toe and a shoulder that the product knows nothing of."""
    value = np.clip(light, 0, 1) ** (1 / 2.2)
    return 255 * (0.6 * value + 0.4 * value * value * (3 - 2 * value))


def seen(world, yaw, pitch=0, roll=0):
    return scenes.photograph(world, yaw, pitch, roll).pixels


def shot(light, stops, seed=0):
    noise = np.random.default_rng(seed).normal(0, 1, light.shape)
    return (stored(light * 2.0**stops) + noise).round().clip(0, 255).astype(np.uint8)


def bracket(yaw=0, shakes=SHAKES, bias=0, world=None):
    world = world or room()[0]
    return [
        shot(seen(world, yaw + shake[0], *shake[1:]), stops + bias, k)
        for k, (stops, shake) in enumerate(zip(STOPS, shakes, strict=True))
    ]


def grey(pixels):
    return cv2.cvtColor(np.float32(pixels), cv2.COLOR_RGB2GRAY)


def in_photo(panorama, photo):
    points = np.mgrid[: scenes.SIZE[0], : scenes.SIZE[1]].T
    places = np.float32(panorama.panorama_from_photo(points, photo))
    inside = ((places > 2) & (places < (panorama.width - 3, panorama.height - 3))).all(-1)
    return cv2.remap(panorama.to_array(), places, None, cv2.INTER_CUBIC), inside


def inner(mask):
    return cv2.erode(np.uint8(mask), np.ones((9, 9), np.uint8)) > 0


def assert_shows_the_room(panorama, photo, yaw):
    light, windows = (seen(world, yaw) for world in room())
    pixels, inside = in_photo(panorama, photo)
    truth, shown = grey(light).clip(1e-3) ** 0.4, grey(pixels)
    truth, detail = (each - cv2.blur(each, (7, 7)) for each in (truth, shown))
    for region in (inner(inside & (windows > 0.99)), inner(inside & (windows < 0.01))):
        assert np.corrcoef(truth[region], detail[region])[0, 1] > 0.88
        assert detail[region].std() > 5
        assert ((shown[region] > 250) | (shown[region] < 12)).mean() < 0.01


def test_a_hand_held_stack_gives_one_photo_in_any_order():
    photos = bracket()
    panorama = stitch(photos)
    assert len(panorama.photos) == len(panorama.describe()["photos"]) == 3 and not panorama.left_out
    assert 455 < panorama.width < 480 and 340 < panorama.height < 360
    assert_shows_the_room(panorama, 1, 0)
    assert panorama.to_array(alpha=True)[..., 3].all()
    assert np.array_equal(stitch(photos[::-1], jobs=1).to_array(), panorama.to_array())


@pytest.mark.parametrize("convert", [lambda p: p * np.uint16(257), lambda p: cv2.cvtColor(p, cv2.COLOR_RGB2GRAY)])
def test_deep_and_grey_stacks_keep_their_kind(convert, tmp_path):
    photos = bracket(shakes=[(0, 0, 0)] * 3)
    expected, given = convert(stitch(photos).to_array()), [convert(each) for each in photos]
    if expected.ndim == 2:
        assert len(stitch(given).describe()["cameras"]) == 3  # these may be an instrument's channels
        assert all(cv2.imwrite(str(tmp_path / f"{k}.jpg"), each) for k, each in enumerate(given))
        given = tmp_path
    pixels = stitch(given).to_array()
    assert (pixels.dtype, pixels.shape) == (expected.dtype, expected.shape)
    assert np.corrcoef(pixels.ravel(), expected.ravel())[0, 1] > 0.98
    assert 0.3 < np.median(pixels) / np.iinfo(pixels.dtype).max < 0.5


@pytest.mark.parametrize("options", [{"max_megapixels": 0.02}, {"projection": "cylindrical"}, {"roll": 3}])
def test_a_stack_takes_the_options(options):
    panorama = stitch(bracket(), **options)
    assert 15_000 < panorama.width * panorama.height <= options.get("max_megapixels", 1) * 1e6
    assert panorama.to_array(alpha=True)[..., 3].all()


def test_a_row_of_stacks_keeps_windows_and_walls_with_one_tone():
    """The camera centres each bracket anew."""
    yaws = (-35, 0, 35)
    photos = [photo for yaw, bias in zip(yaws, (0.5, 0, -0.5), strict=True) for photo in bracket(yaw, bias=bias)]
    panorama = stitch(photos)
    result = panorama.describe()
    assert len(result["photos"]) == 9 and len(result["cameras"]) == 3 and result["error_px"] < 0.3
    assert np.abs(np.log([camera["gain"] for camera in result["cameras"]])).max() < 0.03  # nothing was left to even out
    for k, yaw in enumerate(yaws):
        assert_shows_the_room(panorama, 3 * k + 1, yaw)


def test_no_halo_rings_a_window():
    light, windows = room(True)
    pixels, _ = in_photo(stitch(bracket(world=light)), 1)
    distance = cv2.distanceTransform(np.uint8(seen(windows, 0) < 0.01), cv2.DIST_L2, 3)[150:210, 100:380]
    wall = grey(pixels)[150:210, 100:380]
    assert np.ptp([wall[(distance > near) & (distance <= near + 4)].mean() for near in range(4, 60, 4)]) < 3


def test_what_moved_comes_from_one_exposure():
    light = seen(room()[0], 0)
    spots = [np.s_[270:320, left : left + 40] for left in (100, 220, 340)]
    photos = []
    for stops, spot in zip(STOPS, spots, strict=True):
        with_ball = light.copy()
        with_ball[spot] = (0.8, 0.05, 0.05)
        photos.append(shot(with_ball, stops))
    pixels, still = stitch(photos).to_array(), stitch([shot(light, stops) for stops in STOPS]).to_array()
    for spot in spots:
        is_whole = pixels[spot][2:-2, 2:-2].std((0, 1)).max() < 6
        assert is_whole or np.abs(pixels[spot] - still[spot].astype(int)).mean() < 6


def test_the_response_is_found_up_to_a_power():
    light = np.geomspace(0.002, 3, 96)[:, None]
    response = Response.fitted([np.array([stored(light * 2**k), stored(light * 2 ** (k + 1.7))]) for k in (-3, -1.3)])
    lights = np.geomspace(0.01, 0.8)
    found = np.interp(stored(lights), np.arange(256), response.stops)
    assert np.abs(np.polyval(np.polyfit(found, np.log2(lights), 1), found) - np.log2(lights)).max() < 0.04


def test_a_photo_that_is_black_but_for_its_lamps_joins_its_stack():
    light = seen(scenes.World(room()[0].pixels.clip(0, 0.5), room()[0].locate), 0)
    for x, y in ((60, 50), (400, 80), (250, 300), (120, 220)):
        cv2.circle(light, (x, y), 3, (900, 900, 900), -1)
    assert not stitch([shot(light, stops, k) for k, stops in enumerate((0, -2, -11, -13))]).left_out


def test_a_second_shot_on_automatic_exposure_is_no_bracket():
    world = scenes.sphere_world()
    shots = ((-30, 1), (0, 0.6), (1, 1.5), (30, 1))
    result = stitch([scenes.photograph(world, yaw, gain=gain).pixels for yaw, gain in shots]).describe()
    assert len(result["cameras"]) == 4


def test_a_batch_fuses_stacks_and_passes_a_burst_over(tmp_path):
    row = save_all(tmp_path / "in" / "row", [*bracket(-18), *bracket(18)][::-1])
    stack = save_all(tmp_path / "in" / "stack", bracket(120))
    burst = save_all(tmp_path / "in" / "burst", [shot(seen(room()[0], *shake), -2) for shake in SHAKES])
    result = stitch_batch(tmp_path / "in", tmp_path / "out", report=tmp_path / "index.html")
    assert not result["failed"] and groups_of(result) == [row, stack]
    assert [len(each["cameras"]) for each in result["panoramas"]] == [2, 1]
    assert [each["photo"] for each in result["left_out"]] == burst


def test_no_exposure_of_a_stack_is_overwritten(tmp_path):
    names = save_all(tmp_path, bracket())
    panorama = stitch(names)
    for name in names:
        with pytest.raises(StitchError, match="never overwritten"):
            panorama.save(name, force=True)


def save_with_exposures(folder, photos):
    for k, pixels in enumerate(photos):
        exif = Image.Exif()
        exif.get_ifd(0x8769)[0x829A] = IFDRational(1, 8 << -STOPS[k % 3])
        Image.fromarray(pixels).save(folder / f"{k}.jpg", quality=98, subsampling=0, exif=exif)
    return [str(folder / f"{k}.jpg") for k in range(len(photos))]


def read_exr(path):
    (channel,) = OpenEXR.File(str(path)).channels().values()
    return channel.pixels.astype(np.float32)


def test_the_exr_of_a_row_holds_the_true_light(tmp_path):
    yaws = (-35, 0, 35)
    names = save_with_exposures(tmp_path, [each for yaw in yaws for each in bracket(yaw, bias=yaw / 100 - 0.4)])
    panorama = stitch(names)
    for _ in range(2):  # its own file is replaced
        panorama.save(tmp_path / "pano.exr")
    light, ratios = read_exr(tmp_path / "pano.exr"), []
    assert light.shape == (panorama.height, panorama.width, 3)
    for k, yaw in enumerate(yaws):
        places = np.float32(panorama.panorama_from_photo(np.mgrid[:480, :360].T, 3 * k + 1))
        found = grey(cv2.remap(light, places, None, cv2.INTER_LINEAR))
        truth, windows = (seen(world, yaw) for world in room())
        usable = inner(inner(found > 0) & (truth.max(-1) < 12))
        ratio = cv2.blur(found, (9, 9)) / cv2.blur(grey(truth), (9, 9))
        ratios += [ratio[usable & inner(inner(region))] for region in (windows > 0.99, windows < 0.01)]
    factor = np.median(np.concatenate(ratios))
    assert max(np.median(np.abs(each / factor - 1)) for each in ratios) < 0.03


@pytest.mark.parametrize("profile", [None, adobe_rgb_profile()], ids=["sRGB", "Adobe RGB"])
def test_the_exr_of_plain_photos_is_their_light(tmp_path, profile):
    for yaw in (-15, 15):
        pixels = scenes.photograph(scenes.sphere_world(), yaw).pixels
        Image.fromarray(pixels).save(tmp_path / f"{yaw}.png", icc_profile=profile)
    panorama = stitch(tmp_path, crop=False)
    panorama.save(tmp_path / "pano.exr")
    pixels, light = panorama.to_array(alpha=True) / 255, read_exr(tmp_path / "pano.exr")
    colour = pixels[..., :3]
    if profile:
        expected = colour**2.2 @ np.array([[1.3983, -0.3983, 0], [0, 1, 0], [0, -0.0429, 1.0429]]).T
    else:
        expected = np.where(colour < 0.04045, colour / 12.92, ((colour + 0.055) / 1.055) ** 2.4)
    assert np.abs(light[..., :3] - expected).max() < 0.004 and np.array_equal(light[..., 3], pixels[..., 3])


def test_an_exr_of_another_program_is_kept(tmp_path):
    OpenEXR.File({}, {"Y": np.ones((2, 2), np.float32)}).write(str(tmp_path / "theirs.exr"))
    with pytest.raises(StitchError, match="did not write it"):
        stitch(bracket()).save(tmp_path / "theirs.exr")


def test_a_project_lists_every_exposure_and_is_merged_again(tmp_path):
    panorama = stitch(save_with_exposures(tmp_path, [*bracket(-18), *bracket(18)]))
    panorama.save_project(tmp_path / "pano.pto")
    again = stitch([tmp_path / "pano.pto"])
    result = again.describe()
    assert len(result["photos"]) == 6 and len(result["cameras"]) == 2 and result["error_px"] < 0.3
    assert np.abs(again.to_array() - panorama.to_array().astype(int)).mean() < 2
    assert_shows_the_room(again, 1, -18)


def test_hues_stay_as_shot_by_a_camera_that_keeps_them():
    """Its curve bends the brightest and the darkest channel, and the third keeps its place between them."""
    light = grey(seen(room()[0], 0)).clip(0.01)[..., None]
    ends = [[stored(light * share * 2.0**stops) for share in (1.6, 0.2)] for stops in STOPS]
    photos = [np.dstack([high, 0.6 * high + 0.4 * low, low]).round().astype(np.uint8) for high, low in ends]
    hue, saturation, _ = cv2.split(cv2.cvtColor(np.float32(stitch(photos).to_array()), cv2.COLOR_RGB2HSV))
    assert np.percentile(np.abs(hue[saturation > 0.2] - 36), 99) < 2
