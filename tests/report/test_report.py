"""The report, as a file and in a browser."""

import base64
import html
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import cv2
import numpy as np
import pytest

from tests.cards import command, row, save, save_all

MARKUP = "<img src=x onerror=alert(1)>\"'&{{7}}#"
BROWSER = shutil.which("chromium")
HEADLESS = ["--headless", "--no-sandbox", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]

# Uses the page as a reader would, and leaves what it saw in the title.
READER = """<script>addEventListener("load", async () => {
  const get = (id) => document.getElementById(id), seen = {};
  const view = () => { const box = get("viewer").viewBox.baseVal; return [box.x, box.width]; };
  const overlays = () => ["seams", "outlines"].map((id) => getComputedStyle(get(id)).display);
  seen.before = overlays();
  get("show-seams").click(); get("show-outlines").click();
  seen.after = overlays();
  seen.whole = view();
  get("viewer").dispatchEvent(new WheelEvent("wheel", { deltaY: -400, clientX: 300, clientY: 300 }));
  seen.zoomed = view();
  get("viewer").dispatchEvent(new PointerEvent("pointerdown", { clientX: 300, clientY: 300 }));
  dispatchEvent(new PointerEvent("pointermove", { clientX: 200, clientY: 300 }));
  seen.dragged = view();
  get("zoom-fit").click();
  seen.fitted = view();
  seen.outlines = [...get("outlines").children].map((path) => path.getBBox().x);
  seen.seams = [get("seams").getBBox().x, get("seams").getBBox().width];
  seen.injected = document.querySelectorAll("[onerror]").length;
  seen.fetched = performance.getEntriesByType("resource").length;
  seen.cameras = get("cameras").innerText;
  seen.leftOut = get("left-out").innerText;
  seen.pairs = get("pairs").innerText;
  document.title = JSON.stringify(seen);
});</script>"""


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


def test_the_page_holds_its_pictures_and_no_location(page):
    assert not re.findall(r'(?:href|src)="(?!data:|#)|url\(|https?:', page)
    *photos, view = jpegs(page)
    assert len(photos) == 4 and not any(b"Exif" in data for data in jpegs(page))
    shown = cv2.imdecode(np.frombuffer(view, np.uint8), cv2.IMREAD_COLOR)
    assert cv2.absdiff(shown, cv2.imread("pano.png")).mean() < 5
    words = re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])
    assert not re.search(r"(?i)gps|latitude|\b47(\.0|/1)|\b113(\.0|/1)", words) and MARKUP not in page


@pytest.mark.skipif(not BROWSER, reason="needs chromium")
def test_a_browser_can_pan_zoom_and_switch_the_overlays(page, tmp_path):
    Path("read.html").write_text(page.replace("</body>", READER + "</body>"))
    arguments = [*HEADLESS, f"--user-data-dir={tmp_path}/profile", "--dump-dom", (tmp_path / "read.html").as_uri()]
    dom = subprocess.run([BROWSER, *arguments], capture_output=True, text=True, timeout=60).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*?)</title>", dom)[1]))
    assert seen["before"] == ["none", "none"] and "none" not in seen["after"]
    assert seen["zoomed"][1] == pytest.approx(seen["whole"][1] / np.e) and seen["dragged"][0] > seen["zoomed"][0] + 5
    assert seen["fitted"] == seen["whole"]
    assert seen["outlines"] == pytest.approx([0, 190, 380], abs=2)
    left, width = seen["seams"]
    assert 190 < left < 320 and 380 < left + width < 510  # within the two overlaps
    assert seen["injected"] == seen["fetched"] == 0 and seen["cameras"].count(MARKUP) == 6
    assert "stray.jpg matches no other photo" in seen["leftOut"] and seen["pairs"].count("cross-check") == 2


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
        links = [Path(unquote(link)) for link in re.findall('<a href="([^"]+)', index)]
        assert len(links) == 4 and all(link.is_file() for link in links)
        assert index.count(f", {state}<") == 2 and len(jpegs(index)) == 3
        assert "is a folder" in index and MARKUP not in index
