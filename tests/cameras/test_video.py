"""Panoramas from clips whose camera is known."""

import pickle
import struct
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from stitcher import StitchError, stitch
from stitcher.io import video
from tests import scenes

SIZE, FOV, RATE = (320, 240), 60, 20
FOCAL = SIZE[0] / 2 / np.tan(np.radians(FOV / 2))


def clip(path, frames, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), RATE, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return str(path)


def pan(yaws, seed=0):
    world = scenes.sphere_world(seed, sky=True, buildings=True)
    return [scenes.photograph(world, yaw, np.sin(yaw / 9), fov=FOV, size=SIZE).pixels for yaw in yaws]


def frame_numbers(result):
    return [round(float(camera["photo"].split()[-2]) * RATE) for camera in result["cameras"]]


def test_a_full_turn_closes(tmp_path):
    name = clip(tmp_path / "turn.mp4", pan(np.arange(0, 370, 2.5)))
    panorama = stitch(name)
    result = panorama.describe()
    assert result["photos"] == [name] and not result["doubts"] and not panorama.left_out
    assert result["mode"] == "rotation" and panorama.width == pytest.approx(2 * np.pi * FOCAL, rel=0.01)
    assert len(result["cameras"]) < 36
    (tmp_path / "link.jpg").hardlink_to(name)
    with pytest.raises(StitchError, match="never overwritten"):
        panorama.save(tmp_path / "link.jpg", force=True)


def test_sharp_frames_are_taken_and_a_second_pass_adds_none(tmp_path):
    frames = [frame if k % 3 == 0 else cv2.blur(frame, (5, 1)) for k, frame in enumerate(pan(np.arange(61) * 1.3))]
    once = stitch(clip(tmp_path / "once.mp4", frames))
    assert all(number % 3 == 0 for number in frame_numbers(once.describe())[:-1])
    often = stitch(clip(tmp_path / "often.mp4", (frames + frames[::-1]) * 3)).describe()
    assert len(often["cameras"]) <= len(once.describe()["cameras"]) + 1
    assert np.array_equal(pickle.loads(pickle.dumps(once)).to_array(), once.to_array())


def test_a_walk_along_a_wall_is_flat(tmp_path):
    frames = [
        scenes.scan(scenes.flat_world(), (x, 600 + 5 * np.sin(x / 70)), size=SIZE).pixels for x in range(300, 1101, 10)
    ]
    result = stitch(clip(tmp_path / "walk.avi", frames, "MJPG")).describe()
    assert result["mode"] == "flat" and result["width"] == pytest.approx(800 + SIZE[0], abs=15)


def test_a_scrolling_page_comes_out_whole_without_its_toolbars(tmp_path):
    rng, page = np.random.default_rng(0), np.full((1200, 320, 3), 250, np.uint8)
    for y in range(16, 1200, 19):
        words = "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz     "), rng.integers(18, 34)))
        cv2.putText(page, words, (12, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (20, 20, 20), 1, cv2.LINE_AA)
    bar = scenes.flat_world().pixels[:40, :320]
    frames = [np.vstack([bar, page[top : top + 400], bar]) for top in range(0, 801, 8)]
    pixels = stitch(clip(tmp_path / "screen.mkv", frames, "FFV1")).to_array()
    assert pixels.shape[1] == pytest.approx(320, abs=1) and 1170 < len(pixels) <= 1200
    assert cv2.matchTemplate(page, pixels[2:-2, 2:-2], cv2.TM_CCOEFF_NORMED).max() > 0.95


def test_the_rotation_tag_and_black_bars_are_honoured(tmp_path):
    frames = pan(np.arange(0, 50, 2))
    upright = stitch(clip(tmp_path / "upright.mp4", frames)).to_array()
    path = Path(clip(tmp_path / "turned.mp4", [np.rot90(np.pad(each, [(0, 0), (48, 48), (0, 0)])) for each in frames]))
    data = bytearray(path.read_bytes())
    matrix = data.rindex(b"tkhd") + 44
    data[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -(1 << 16), 0)  # a quarter turn clockwise
    path.write_bytes(data)
    turned = stitch(path).to_array()
    assert turned.shape == pytest.approx(upright.shape, rel=0.06)
    assert (
        np.abs(
            cv2.resize(turned, (4, 3), interpolation=3) - cv2.resize(upright, (4, 3), interpolation=3).astype(int)
        ).max()
        < 12
    )


def test_a_cut_gives_the_wider_part_and_a_doubt(tmp_path):
    other = [scenes.scan(scenes.flat_world(3), (x, 600), size=SIZE).pixels for x in range(300, 400, 10)]
    result = stitch(clip(tmp_path / "cut.mp4", pan(np.arange(0, 80, 2)) + other)).describe()
    (doubt,) = result["doubts"]
    assert "has a cut" in doubt and "0.0 s to" in doubt and 37 <= max(frame_numbers(result)) < 40


def test_clips_that_make_no_panorama_say_why(tmp_path, monkeypatch):
    good = clip(tmp_path / "good.avi", pan(np.arange(0, 80, 2)), "MJPG")
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile good.avi\n")
    for inputs, cause in (
        (clip(tmp_path / "still.mp4", pan(np.sin(np.arange(20)) * 2)), "does not move"),
        (clip(tmp_path / "black.mp4", [np.zeros((240, 320, 3), np.uint8)] * 9), "shows nothing"),
        (tmp_path / "list.mp4", "is not an MP4"),
        (tmp_path / "absent.mp4", "does not exist"),
        ([good, tmp_path / "still.mp4"], "Give it alone"),
    ):
        with pytest.raises(StitchError, match=cause):
            stitch(inputs)
    monkeypatch.setattr(video, "MAX_VIDEO_FRAMES", 39)
    with pytest.raises(StitchError, match="over the limit of 39 frames"):
        stitch(good)


@pytest.mark.parametrize("name", ["half.avi", "half.mp4"])
def test_a_damaged_clip_gets_one_sentence(tmp_path, name):
    path = Path(clip(tmp_path / name, pan(np.arange(0, 80, 2))))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    command = [sys.executable, "-m", "stitcher", path, "-o", tmp_path / "pano.jpg"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith(f"Error: {path} is damaged") and done.stderr.count("\n") == 1
