"""Rough positions guide the matching, and place what is blank."""

import re

import cv2
import numpy as np
import pytest
import tifffile

from stitcher import stitch
from tests.tiles.slides import HEIGHT, WIDTH, cut, expected, run, slide, write

COLUMNS, ROWS, BLANK = 4, 3, 6
CELLS = np.array([(column, row) for row in range(ROWS) for column in range(COLUMNS)])
TRUE = CELLS @ [[216, 3], [-2, 178]] + 30 + np.random.default_rng(0).uniform(-2, 2, CELLS.shape)


def sparse_tiles(corners=TRUE, blank=BLANK):
    """Dots under a lamp, at 10% overlap, with none in one tile."""
    rng = np.random.default_rng(1)
    dots = rng.uniform(0, (1000, 700), (1300, 2))
    dots = dots[~((dots > corners[blank] - 8) & (dots < corners[blank] + (WIDTH + 8, HEIGHT + 8))).all(1)]
    x, y, levels = np.arange(WIDTH), np.arange(HEIGHT), rng.uniform(500, 3000, len(dots))
    lamp = 1 - 0.3 * ((x / WIDTH - 0.5) ** 2 + (y[:, None] / HEIGHT - 0.5) ** 2)
    for left, top in corners:
        across, down = (np.exp(-((at[:, None] - dots[:, k]) ** 2) / 8) for k, at in enumerate((x + left, y + top)))
        yield rng.poisson((200 + (down * levels) @ across.T) * lamp).astype(np.uint16)


def check(folder, names, *options, truth=TRUE):
    saved = folder.parent / "found.txt"
    entry, said = run(folder, "-o", folder.parent / "out.tif", "--save-positions", saved, *options)
    found = {name: (x, y) for name, x, y in re.findall(r"(.*); ; \((.*), (.*)\)", saved.read_text())}
    corners, matched = np.array([found[name] for name in names], float), np.arange(len(names)) != BLANK
    errors = np.linalg.norm(corners - truth - (corners - truth)[matched].mean(0), axis=1)
    assert errors[matched].max() < 0.1 and errors[BLANK] < 4 and entry["exact"] and not entry["notes"]
    assert [each["photo"] for each in entry["cameras"] if each["placed_by"] == "position"] == [
        str(folder / names[BLANK])
    ]
    assert "position alone, with nothing matched: 1 of 12" in said
    x, y = np.rint(corners[5]).astype(int)
    shown = tifffile.imread(folder.parent / "out.tif")[y : y + HEIGHT, x : x + WIDTH, 0]
    assert np.array_equal(shown[30:-30, 30:-30], tifffile.imread(folder / names[5])[30:-30, 30:-30])


@pytest.mark.parametrize("pattern", ["r{1}_c{0}.tif", "scan-X{1}-Y{0}.tif"])
def test_rows_and_columns_in_names(tmp_path, pattern):
    names = [pattern.format(9 - column, row) for column, row in CELLS]
    check(write(tmp_path / "in", sparse_tiles(), names), names)


@pytest.mark.parametrize("is_snake", [False, True])
@pytest.mark.parametrize("by_columns", [False, True])
def test_a_grid_in_any_direction(tmp_path, by_columns, is_snake):
    (step, line), length = (CELLS.T[::-1], ROWS) if by_columns else (CELLS.T, COLUMNS)
    names = [f"{rank}.tif" for rank in line * length + np.where(line % 2 & is_snake, length - 1 - step, step)]
    check(write(tmp_path / "in", sparse_tiles(), names), names, "--grid", "4x3")


@pytest.mark.parametrize("software", ["ome", "micro-manager"])
def test_stage_metadata_in_any_unit_and_along_any_axes(tmp_path, software):
    names = [f"{k}.tif" for k in np.random.default_rng(0).permutation(len(CELLS))]
    for name, tile, (x, y) in zip(names, sparse_tiles(), (CELLS[:, ::-1] * (-178e-6, 216e-6)).tolist(), strict=True):
        stated = {"ome": True, "metadata": {"Plane": {"PositionX": [x], "PositionY": [y]}}}
        tag = {"extratags": [(51123, "s", 0, f'{{"XPositionUm": {x}, "YPositionUm": {y}}}', True)]}
        write(tmp_path / "in", [tile], [name], **stated if software == "ome" else tag)
    check(tmp_path / "in", names)


@pytest.mark.parametrize("scale", [1, -0.4])
def test_a_file_of_positions_and_its_round_trip(tmp_path, scale):
    names = [f"tile {k}.tif" for k in range(len(CELLS))]
    lines = [f"{name}; ; ({x}, {y})" for name, (x, y) in zip(names, CELLS * (216, 178) * scale, strict=True)]
    (tmp_path / "rough.txt").write_text("\r\n".join(["# rough", "dim = 2", *lines, "other.tif; ; (0, 0)"]), "utf-8-sig")
    check(write(tmp_path / "in", sparse_tiles(), names), names, "--positions", tmp_path / "rough.txt")
    again = (tmp_path / "found.txt").rename(tmp_path / "again.txt")
    check(tmp_path / "in", names, "--positions", again)
    said = run(tmp_path / "in", "--positions", again, "--save-positions", again, "--force", status=1)[1]
    assert "never overwritten" in said


def test_a_tile_is_found_where_the_stage_slipped(tmp_path):
    truth, names = TRUE.copy(), [f"r{row}c{column}.tif" for column, row in CELLS]
    truth[0] += (25, 20)
    check(write(tmp_path / "in", sparse_tiles(truth), names), names, truth=truth)


def test_a_batch_places_blank_tiles_too(tmp_path):
    write(tmp_path / "in", sparse_tiles(), [f"r{row}c{column}.tif" for column, row in CELLS])
    assert len(run("--batch", tmp_path / "in", "-o", tmp_path / "out")[0]["photos"]) == len(CELLS)


def test_blank_tiles_lie_where_the_file_says(tmp_path):
    write(tmp_path, np.random.default_rng(0).poisson(200, (2, HEIGHT, WIDTH)).astype(np.uint16))
    (tmp_path / "p.txt").write_text("0.tif; ; (0, 7)\n1.tif; ; (200, 0)")
    assert stitch(tmp_path, positions=tmp_path / "p.txt").to_array().shape == (HEIGHT + 7, WIDTH + 200)


def test_tiles_overrule_positions_that_are_wrong(tmp_path):
    plane = (slide(1, (400, 800))[0] * 4000).astype(np.uint16)
    corners = [(170 * column, 140 * row) for row, column in np.ndindex(2, 4)]
    folder = write(tmp_path / "in", cut(plane, corners), [f"{k}.tif" for k in (3, 6, 0, 5, 1, 4, 7, 2)])
    panorama = stitch(folder, grid="4x2")
    assert np.array_equal(panorama.to_array(), expected(plane, corners)) and "--grid" in panorama.notes[0]


def test_turned_tiles_on_a_stage_are_aligned(tmp_path):
    plane, tiles = (slide(1, (500, 600))[0] * 4000).astype(np.uint16), []
    for row, column in np.ndindex(2, 2):
        turn = cv2.getRotationMatrix2D((150 + 170 * column, 130 + 130 * row), 2 * (row != column), 1)
        tiles += cut(cv2.warpAffine(plane, turn, (600, 500)), [(30 + 170 * column, 30 + 130 * row)])
    entry = stitch(write(tmp_path, tiles, [f"r{r}c{c}.tif" for r, c in np.ndindex(2, 2)])).describe()
    assert len(entry["photos"]) == 4 and entry["error_px"] < 0.2 and not entry["exact"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"0.tif; ; (0, 0)\nl.tif; ; (9, 0)", r"no line for .*1\.tif.*It names l\.tif"),
        (b"0.tif; ; (0, 0)", r"no line for .*1\.tif"),
        (b"0.tif; ; (0,5, 0,0)\n1.tif; ; (9, 0)", "Line 1 .* decimal point"),
        (b"0.tif; ; (0, 0)\n1.tif; ; (nan, 0)", "Line 2 .* not a number"),
        (b"0.tif; ; (0, 0)\n0.tif; ; (9, 0)", "Line 2 .* second time"),
        (b"0.tif; ; (0, 0)\n1.tif; ; (0, 0)", "one position"),
        (b"0.tif, 0, 0", "Line 1 .* not of the form"),
        ("0.tif; ; (0, 0)".encode("utf-16"), "UTF-8"),
        (b"", "is empty"),
    ],
)
def test_a_bad_file_of_positions_names_its_cause(tmp_path, content, cause):
    (tmp_path / "p.txt").write_bytes(content)
    write(tmp_path, np.zeros((2, 50, 50), np.uint16))
    said = run(tmp_path, "-o", tmp_path / "out.tif", "--positions", tmp_path / "p.txt", status=1)[1]
    assert "p.txt" in said and re.search(cause, said)


def test_a_grid_must_match_the_count(tmp_path):
    write(tmp_path, np.zeros((3, 50, 50), np.uint16))
    assert "4 places, and there are 3 tiles" in run(tmp_path, "-o", tmp_path / "o.tif", "--grid", "2x2", status=1)[1]
    assert "--grid must be columns and rows" in run(tmp_path, "--grid", "3", status=2)[1]


@pytest.mark.parametrize("is_snake", [False, True])
def test_numbered_tiles_imply_their_grid(tmp_path, is_snake):
    names = [f"{row * COLUMNS + (COLUMNS - 1 - k if is_snake and row % 2 else k)}.tif" for k, row in CELLS]
    check(write(tmp_path / "in", sparse_tiles(), names), names)


def test_a_grid_with_a_tile_missing_is_not_taken_for_a_whole_one(tmp_path):
    plane = (slide(1, (500, 1000))[0] * 4000).astype(np.uint16)
    corners = [(170 * column, 140 * row) for row, column in np.ndindex(3, 5)]
    corners = corners[:4] + corners[5:9] + corners[11:]
    assert np.array_equal(stitch(write(tmp_path, cut(plane, corners))).to_array(), expected(plane, corners)[:, :920])
