"""Screenshots of a page that scrolls between fixed bars."""

import cv2
import numpy as np
import pytest
from PIL import Image

from stitcher import StitchError, stitch
from tests.cards import command

WIDTH, HEIGHT, TOP, BOTTOM = 400, 700, 90, 60
SHOWN = HEIGHT - TOP - BOTTOM


def write(pixels, text, x, y, colour=(20, 20, 20)):
    cv2.putText(pixels, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.55, colour, 1, cv2.LINE_AA)


def page_of(kind, seed=0):
    rng, page = np.random.default_rng(seed), np.full((2400, WIDTH, 3), 255, np.uint8)
    for k, y in enumerate(range(20, len(page), {"text": 24, "sparse": 170, "list": 50}[kind])):
        if kind == "list":
            page[y + 20 : y + 21] = 220
            cv2.circle(page, (40, y - 5), 14, (60, 120, 220), -1, cv2.LINE_AA)
        words = ("".join(rng.choice(list("abcdeghiklmnoprstu"), rng.integers(2, 7))) for _ in range(5))
        write(page, f"Track number {k + 10}" if kind == "list" else " ".join(words), 70, y)
    return page


def shot(page, offset, bar=(235, 238, 245)):
    """With a clock that runs."""
    pixels = np.full((HEIGHT, WIDTH, 3), bar, np.uint8)
    pixels[TOP:-BOTTOM] = page[offset : offset + SHOWN]
    write(pixels, f"9:4{offset % 7}", 20, 20)
    write(pixels, "5G 87%", 310, 20)
    write(pixels, "< Back     The long page     Share", 20, 65, (0, 90, 220))
    write(pixels, "Home    Search    Library    Profile", 30, HEIGHT - 25)
    return pixels


def whole(page, offsets, **style):
    first, last = (shot(page, offset, **style) for offset in (min(offsets), max(offsets)))
    return np.vstack([first[:TOP], page[min(offsets) : max(offsets) + SHOWN], last[-BOTTOM:]])


@pytest.mark.parametrize("bar", [(235, 238, 245), (255, 255, 255)])
@pytest.mark.parametrize(
    ("kind", "offsets"),
    [
        ("text", [0, 300, 610]),
        ("text", [1030, 0, 1545, 515]),  # a line in common, and out of order
        ("text", [0, 20, 20, 45, 400, 400]),  # hardly moved, or not at all
        ("sparse", [0, 500, 1010, 1520]),
        ("list", [0, 400, 850, 1333]),  # by whole rows of the list, too
    ],
)
def test_the_page_comes_out_exactly_with_its_bars_once(kind, offsets, bar):
    page = page_of(kind)
    panorama = stitch([shot(page, offset, bar) for offset in offsets])
    assert np.array_equal(panorama.to_array(), whole(page, offsets, bar=bar))
    assert panorama.describe()["exact"] and not panorama.left_out and not panorama.plan.has_gaps


def test_a_floating_button_shows_once_and_a_scroll_bar_does_no_harm():
    page, offsets = page_of("text"), [0, 350, 720]
    shots, truth = [shot(page, offset) for offset in offsets], whole(page, offsets)
    for pixels, offset in zip([*shots, truth], [*offsets, 0], strict=True):
        cv2.circle(pixels, (300, len(pixels) - 110), 28, (220, 40, 90), -1)
        pixels[TOP + offset // 4 :][:120, -8:-3] = 150
    assert np.array_equal(stitch(shots).to_array()[:, :-8], truth[:, :-8])


def test_a_clock_alone_in_its_row_is_no_part_of_the_page():
    page, offsets = page_of("text"), [0, 402]
    shots = [shot(page, offset, (255, 255, 255)) for offset in offsets]
    shots[0][2:30, 200:208] = 0  # taller than the rest, and gone in the next shot
    assert np.array_equal(stitch(shots).to_array()[30:], whole(page, offsets, bar=(255, 255, 255))[30:])


def test_the_shadow_of_a_bar_shows_once():
    page, offsets = page_of("text"), [0, 470, 955]
    shots, truth = [shot(page, offset) for offset in offsets], whole(page, offsets)
    for pixels in (*shots, truth):
        pixels[TOP : TOP + 20] = pixels[TOP : TOP + 20] * np.linspace(0.6, 0.95, 20)[:, None, None]
    assert np.array_equal(stitch(shots).to_array(), truth)


@pytest.mark.parametrize("kind", ["text", "sparse", "list"])
def test_shots_with_a_gap_between_them_are_not_joined(kind):
    with pytest.raises(StitchError, match="No overlap"):
        stitch([shot(page_of(kind), offset) for offset in (0, 600)])


def test_a_reduced_page_has_no_gap_and_no_second_bar():
    page, offsets = page_of("text"), [0, 480, 950]
    truth = whole(page, offsets)
    found = stitch([shot(page, offset) for offset in offsets], max_megapixels=truth.size / 12e6).to_array()
    expected = cv2.resize(truth, found.shape[1::-1], interpolation=cv2.INTER_AREA)
    assert np.abs(found.mean(1) - expected.mean(1)).max() < 8


def test_files_alone_and_in_a_batch_with_a_stray(tmp_path):
    page, offsets = page_of("sparse"), [0, 500, 1010]
    (folder := tmp_path / "in").mkdir()
    for k, pixels in enumerate([*(shot(page, offset) for offset in offsets), shot(page_of("text", 5), 0)]):
        Image.fromarray(pixels).save(folder / f"{k}.png")
    status, result, _ = command(folder, "-o", tmp_path / "page.png", "--report", tmp_path / "page.html")
    assert status == 3 and [each["photo"] for each in result["left_out"]] == [str(folder / "3.png")]
    assert command("--batch", folder, "-o", tmp_path, "--format", "png")[0] == 0
    for name in ("page.png", "in_0.png"):
        assert np.array_equal(Image.open(tmp_path / name), whole(page, offsets))
