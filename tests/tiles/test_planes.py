"""Every plane comes out with its type and its values."""

import numpy as np
import pytest
import tifffile
from PIL import Image

from stitcher import stitch
from tests.tiles.slides import SHAPE, cut, expected, run, slide, write


@pytest.mark.parametrize(
    ("dtype", "low", "span"),
    [("u1", 0, 255), ("u2", 9, 4000), ("i2", -900, 3000), ("u4", 2**31, 2**30), ("f4", -1, 0.3), ("f8", 0, 1e6)],
)
def test_samples_keep_their_type_and_values(tmp_path, dtype, low, span):
    planes = (low + span * slide(2).astype(float)).astype(dtype)
    if planes.dtype.kind == "f":
        planes[1, 20, 30] = np.nan
    entry, said = run(write(tmp_path / "in", cut(planes)), "-o", tmp_path / "out.tif")
    found = tifffile.imread(tmp_path / "out.tif")
    assert found.dtype == dtype and np.array_equal(found, expected(planes), equal_nan=True)
    assert entry["exact"] and "exact mosaic" in said and not entry["notes"]


@pytest.mark.parametrize("layout", ["bands", "imagej", "truncated", "ome", "files"])
def test_planes_keep_their_order(tmp_path, layout):
    planes = (slide(12) * 60000).astype(np.uint16).reshape(2, 3, 2, 400, 500)
    tiles, folder = cut(planes), tmp_path / "in"
    if layout == "bands":
        write(folder, [np.moveaxis(tile.reshape(12, 200, 240), 0, 2) for tile in tiles], planarconfig="contig")
    elif layout == "ome":
        write(folder, [tile.transpose(2, 0, 1, 3, 4) for tile in tiles], ome=True, metadata={"axes": "CTZYX"})
    elif layout == "files":
        for t, z, c in np.ndindex(2, 3, 2):
            write(folder, [tile[t, z, c] for tile in tiles], [f"s{k}_t{t}_z{z}_c{c}.tif" for k in range(4)])
    else:
        write(folder, tiles, imagej=True, truncate=layout == "truncated", metadata={"axes": "TZCYX"})
    entry, _ = run(folder, "-o", tmp_path / "out.ome.tif")
    truth = expected(planes).reshape(12, *SHAPE) if layout == "bands" else expected(planes)
    assert np.array_equal(tifffile.imread(tmp_path / "out.ome.tif"), truth)
    assert len(entry["photos"]) == len(list(folder.iterdir())) and len(entry["cameras"]) == 4


def test_an_ome_tiff_has_names_a_pixel_size_and_a_pyramid(tmp_path):
    planes, corners = (slide(2, (210, 1100)) * 4000).astype(np.uint16), [(170 * k, k % 2) for k in range(6)]
    stated = {"axes": "CYX", "Channel": {"Name": ["DAPI <β>", "GFP"]}, "PhysicalSizeX": 400, "PhysicalSizeY": 400}
    stated |= {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    run(write(tmp_path / "in", cut(planes, corners), ome=True, metadata=stated), "-o", tmp_path / "in/out.ome.tif")
    with tifffile.TiffFile(tmp_path / "in/out.ome.tif") as file:
        pixels, levels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"], file.series[0].levels
        assert [level.shape for level in levels] == [(2, 201, 1090), (2, 101, 545), (2, 51, 273)]
        means = expected(planes, corners)[:, :200].reshape(2, 100, 2, 545, 2).mean((2, 4))
        assert np.abs(levels[1].asarray()[:, :100] - means).max() <= 0.5
    assert [each["Name"] for each in pixels["Channel"]] == ["DAPI <β>", "GFP"] and pixels["PhysicalSizeX"] == 0.4
    assert len(run(tmp_path / "in", "-o", tmp_path / "in/out.ome.tif")[0]["photos"]) == 6  # it knows its own file


def test_imagej_counts_in_microns_and_its_palette_is_not_colour(tmp_path):
    plane, green = (slide()[0] * 255).astype(np.uint8), np.outer([0, 1, 0], np.arange(256) * 257).astype(np.uint16)
    options = {"resolution": (2.5, 2.5), "metadata": {"unit": "micron"}, "colormap": green, "photometric": "palette"}
    run(write(tmp_path / "in", cut(plane), imagej=True, **options), "-o", tmp_path / "out.tif")
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert file.pages.first.get_resolution("micrometer") == pytest.approx((2.5, 2.5))
        assert np.array_equal(file.asarray(), expected(plane))


def test_a_format_that_cannot_hold_the_data_gets_a_composite_and_a_note(tmp_path):
    planes = (29_000 + slide(3) * [[[600]], [[60]], [[6000]]]).astype(np.uint16)
    entry, _ = run(write(tmp_path / "in", cut(planes)), "-o", tmp_path / "a.png", "--report", tmp_path / "a.html")
    shown = np.asarray(Image.open(tmp_path / "a.png"))
    assert "cannot hold 3 planes" in entry["notes"][0] and shown[0, 0, 3] == 0
    for k, plane in enumerate(planes[:, 9:300, 9:400]):
        assert np.corrcoef(shown[9:300, 9:400, k].ravel(), plane.ravel())[0, 1] > 0.99
        assert np.ptp(shown[9:300, 9:400, k]) > 240


def test_tiles_with_differing_channels_are_named(tmp_path):
    tiles = cut((slide(3) * 4000).astype(np.uint16))
    _, said = run(write(tmp_path / "a", [*tiles[:3], tiles[3][:2]]), "-o", tmp_path / "out.tif", status=1)
    assert "3.tif has 2 channels" in said
    for c in range(2):
        write(tmp_path / "b", [tile[c] for tile in tiles[: 4 - c]], [f"s{k}_ch{c}.tif" for k in range(4)])
    assert "s3_ch0.tif has no file for channel 1" in run(tmp_path / "b", "-o", tmp_path / "out.tif", status=1)[1]


@pytest.mark.parametrize("name", ["r{0}_c{1}.tif", "t{0}{1}.tif", "s{0}_t{1}.tif"])
def test_a_letter_that_counts_tiles_is_no_plane(tmp_path, name):
    plane = (slide()[0] * 4000).astype(np.uint16)
    folder = write(tmp_path / "in", cut(plane), [name.format(*place) for place in np.ndindex(2, 2)])
    assert np.array_equal(stitch(folder).to_array(), expected(plane))


def test_arrays_may_have_any_channels():
    planes = slide(5) - 0.5
    found = stitch([np.moveaxis(tile, 0, 2) for tile in cut(planes)]).to_array()
    assert np.array_equal(np.moveaxis(found, 2, 0), expected(planes))


def test_a_batch_joins_channel_files_and_no_input_is_overwritten(tmp_path):
    planes = (slide(2) * 4000).astype(np.uint16)
    for c in range(2):
        write(tmp_path / "in", cut(planes[c]), [f"s{k}_ch{c}.tif" for k in range(4)])
    entry, _ = run("--batch", tmp_path / "in", "-o", tmp_path / "out", "--format", "tif")
    assert np.array_equal(tifffile.imread(entry["output"]), expected(planes))
    with pytest.raises(Exception, match="never overwritten"):
        stitch(tmp_path / "in").save(tmp_path / "in/s2_ch1.tif", force=True)


def test_channel_files_may_state_slightly_different_stage_positions(tmp_path):
    planes = (slide(2) * 4000).astype(np.uint16)
    for c, k in np.ndindex(2, 4):
        stated = f'{{"XPositionUm": {k % 2 * 170 + c / 10}, "YPositionUm": {k // 2 * 142}}}'
        name = f"img_channel{c:03}_position{k:03}.tif"
        write(tmp_path, [cut(planes[c])[k]], [name], extratags=[(51123, "s", 0, stated, True)])
    assert np.array_equal(np.moveaxis(stitch(tmp_path).to_array(), 2, 0), expected(planes))
