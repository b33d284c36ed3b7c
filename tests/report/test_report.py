"""The report as a file."""

import base64
import os
import re
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
import pytest

from stitcher import stitch
from stitcher.report import findings, viewer
from stitcher.report.seams import borders_of, worst_spots
from tests.cameras.test_brackets import bracket
from tests.cameras.test_video import clip
from tests.cards import command, row, save, save_all
from tests.tiles import slides

MARKUP = "<img src=x onerror=alert(1)>\"'&{{7}}#"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def page():
    save_all("card", row(0), MARKUP, place=(47, 113), model=MARKUP)
    save("card/stray.jpg", row(1, 1)[0])
    assert command("card", "-o", "pano.png", "--report", "report.html")[0] == 3
    return Path("report.html").read_text()


def jpegs(text):
    return [base64.b64decode(data) for data in re.findall(r"data:image/jpeg;base64,([^\"]+)", text)]


def spoilt_row(count):
    """In photo 2 alone, a barrier at y = 157 crosses the whole overlap with photo 1, so no seam can go round it."""
    photos = [pixels.copy() for pixels in row(0, count)]
    photos[2][150:157, :150], photos[2][157:164, :150] = 255, 0
    return photos


def links_of(page):
    return {(page.parent / unquote(link)).resolve() for link in re.findall('<a href="([^"#]+)', page.read_text())}


def test_the_page_holds_its_pictures_and_no_location(page):
    assert re.findall(r'(?:href|src)="(?!data:|#)[^"]*|url\(|https?:', page) == ['href="./pano.png']
    view, *others = jpegs(page)
    assert len(others) == 2 + 4 and not any(b"Exif" in data for data in jpegs(page))  # the seams, and the photos
    shown = cv2.imdecode(np.frombuffer(view, np.uint8), cv2.IMREAD_COLOR)
    assert cv2.absdiff(shown, cv2.imread("pano.png")).mean() < 5
    words = words_of(page)
    assert not re.search(r"(?i)gps|latitude|\b47(\.0|/1)|\b113(\.0|/1)", words) and MARKUP not in page


def test_a_large_job_draws_only_the_pairs_that_matter_and_every_link_leads_somewhere(monkeypatch):
    monkeypatch.setattr(findings, "_MOST_PAIRS", 3)
    monkeypatch.setattr(viewer, "_MOST_CROPS", 1)
    monkeypatch.setattr(findings, "_PAIRS_OF_STRAY", 1)
    save_all("card", [*spoilt_row(6), *row(1, 1)])
    assert command("card", "--report", "report.html")[0] == 3
    page = Path("report.html").read_text()
    ids = re.findall(r' id="([^"]+)', page)
    assert len(ids) == len(set(ids)) and set(re.findall(r'href="#([^"]+)', page)) <= set(ids)
    assert len([id for id in ids if id.startswith("pair-")]) == 3 and "pair-1-2" in ids


def test_the_worst_seam_is_the_one_that_something_crosses():
    panorama = stitch(spoilt_row(4))
    worst, *others = worst_spots(panorama.plan, borders_of(panorama.plan), panorama.cache.previews)
    assert sorted(panorama.cache.photos[id].index for id in worst.key) == [1, 2]
    assert 380 <= worst.centre[0] <= 510 and abs(worst.centre[1] - 157) < 20
    assert len(others) == 2 and max(spot.difference for spot in others) < 2 and worst.difference > 12


def words_of(page):
    return " ".join(re.sub(r"(?s)<script>.*?</script>|<[^>]*>", "", page.partition("<body>")[2]).split())


def pictures_of(page):
    return [cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR) for data in jpegs(page)]


def test_channels_in_files_show_as_one_stretched_tile(tmp_path):
    planes = (29_000 + 600 * slides.slide(2)).astype(np.uint16)
    names = [f"tile{k}_ch{channel}.tif" for k in range(4) for channel in range(2)]
    folder = slides.write(tmp_path / "tiles", [plane for tile in slides.cut(planes) for plane in tile], names)
    assert command(folder, "-o", "mosaic.ome.tif", "--report", "report.html")[0] == 0
    words = words_of(page := Path("report.html").read_text())
    assert "No fault was found. The picture is made of all 4 tiles, from 8 files." in words
    assert "(one tile with tile3_ch1.tif)" in words and "channels in green, magenta" in words
    view, *others = pictures_of(page)
    assert all(each.std() > 15 for each in others)
    inner = np.s_[10:330, 10:400]
    assert np.corrcoef(view[inner][..., 1].ravel(), planes[0][inner].ravel())[0, 1] > 0.95


def test_a_bracket_is_named_with_all_its_files():
    save_all("card", bracket())
    assert command("card", "--report", "report.html")[0] == 0
    words = words_of(Path("report.html").read_text())
    assert "made of 1 bracket, from 3 files." in words and "1.jpg in card (merged with 0.jpg, 2.jpg)" in words


def test_a_videos_frames_are_named_by_their_time():
    name = clip("pan.mp4", row(0, 16, step=20))
    status, result, _ = command(name, "--report", "report.html")
    frames, words = result["panoramas"][0]["cameras"], words_of(Path("report.html").read_text())
    assert status == 0 and f"{len(frames)} frames, from 1 file." in words
    assert all(frame["photo"].startswith("pan.mp4 at ") and frame["photo"] in words for frame in frames)


def test_a_failure_has_a_report_that_a_later_run_replaces():
    names = save_all(".", [row(0, 1)[0], row(1, 1)[0]])
    assert command(*names, "--report", "report.html")[0] == 1
    page = Path("report.html").read_text()
    assert "No overlap was found" in page and "Rejected: " in page and len(jpegs(page)) == 2
    assert command("0.jpg", os.fsdecode(b"gone\xff.jpg"), "--report", "report.html")[0] == 1
    assert "gone?.jpg does not exist" in Path("report.html").read_text()


def test_a_batch_has_an_index_whose_links_work_on_a_second_run_too():
    for seed in range(3):
        save_all("card", row(seed, 2), f"{seed}{MARKUP}")
    save(f"card/{MARKUP}.jpg", row(5, 1)[0])
    Path("out #1/card_2-img-src-x-onerror-aler.jpg").mkdir(parents=True)  # so that one fails
    for state in ("written", "up to date"):
        assert command("--batch", "card", "-o", "out #1", "--report", "index.html")[0] == 1
        index = Path("index.html").read_text()
        links = links_of(Path("index.html"))
        assert len(links) == 4 and all(link.is_file() for link in links)
        for page in (link for link in links if link.suffix == ".html"):
            assert links_of(page) == {page.with_suffix(".jpg"), Path("index.html").resolve()}
        assert index.count(f", {state}<") == 2 and len(jpegs(index)) == 3
        assert "is a folder" in index and MARKUP not in index
