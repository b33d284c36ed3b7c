"""The report in Chromium, used by mouse, keys and fingers. What the viewer shows is read from its pixels."""

import base64
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from stitcher.api.job import Outputs, run_job
from stitcher.model.options import Options
from stitcher.report.pages import write_page
from tests.cards import SIZE, row, save, save_all
from tests.report.test_report import MARKUP, spoilt_row
from tests.scenes import photograph, sphere_world

BROWSER = shutil.which("chromium")
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs chromium")

SHOWN = """async () => {
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  return document.getElementById("viewer").toDataURL("image/jpeg", 0.95);
}"""


def reported(folder, writer=write_page, **options):
    outputs = Outputs(folder / "pano.png", report=folder / "report.html")
    assert not run_job([str(folder / "card")], Options(**options), outputs, writer)["failed"]
    return folder


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    """A row of three, 700 × 240, whose last photo is in doubt; a stray; and two photos of another scene."""
    folder = tmp_path_factory.mktemp("flat")
    names = save_all(folder / "card", spoilt_row(3), MARKUP, model=MARKUP)
    save(folder / "card/stray.jpg", row(1, 1)[0])
    save_all(folder / "card", row(2, 2), "other")

    def with_doubt(path, result, panorama, survey):
        result["panoramas"][0]["doubts"] = [f"{names[1]} and {names[2]} fit poorly."]
        last = frozenset(id for id, photo in panorama.cache.photos.items() if photo.name == names[2])
        write_page(path, result, replace(panorama, alignment=replace(panorama.alignment, by_position=last)), survey)

    return reported(folder, with_doubt)


@pytest.fixture(scope="module")
def ring(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ring")
    save_all(folder / "card", [photograph(sphere_world(), yaw, fov=80, size=SIZE).pixels for yaw in range(0, 360, 45)])
    return reported(folder)


@pytest.fixture(scope="module")
def tabs():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        yield {
            "desktop": browser.new_page(viewport={"width": 732, "height": 800}),  # a viewer of 700 px
            "phone": browser.new_page(viewport={"width": 390, "height": 844}, is_mobile=True, has_touch=True),
        }
        browser.close()


@pytest.fixture
def visit(tabs):
    """Opens a report. It must raise no error and ask for nothing but itself."""
    events = []

    def visit(folder, device="desktop"):
        page = tabs[device]
        page.set_default_timeout(20_000)
        page.goto("about:blank")
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: request.url.endswith("/report.html") or events.append(request.url))
        page.goto((folder / "report.html").as_uri())
        return page

    yield visit
    assert not events


def shown(page):
    data = base64.b64decode(page.evaluate(SHOWN).partition(",")[2])
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)


def fitted(a, b, estimate):
    """The map from the pixels of one picture to those of another."""
    (in_a, of_a), (in_b, of_b) = (cv2.SIFT_create(600).detectAndCompute(each, None) for each in (a, b))
    matches = cv2.BFMatcher(crossCheck=True).match(of_a, of_b)
    points = np.float32([(in_a[each.queryIdx].pt, in_b[each.trainIdx].pt) for each in matches])
    matrix, inliers = estimate(points[:, 0].copy(), points[:, 1].copy(), method=cv2.RANSAC, ransacReprojThreshold=1.5)
    assert inliers.sum() > 15
    return matrix, points[inliers.ravel() > 0]


def looking_at(page, folder):
    """The zoom, and the pixel of the panorama that is in the viewer's middle."""
    view = shown(page)
    matrix, _ = fitted(view, cv2.imread(folder / "pano.png"), cv2.estimateAffinePartial2D)
    return 1 / matrix[0, 0], matrix @ (view.shape[1] / 2, view.shape[0] / 2, 1)


def at(page, x=0, y=0):
    """A point of the window, from the viewer's middle."""
    page.locator("#viewer").scroll_into_view_if_needed()
    box = page.locator("#viewer").bounding_box()
    return box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y


def drag(page, x, y=0):
    page.mouse.move(*at(page))
    page.mouse.down()
    page.mouse.move(*at(page, x, y))
    page.mouse.up()
    page.mouse.move(0, 0)


def touch(page, starts, ends):
    session = page.context.new_cdp_session(page)
    for step, points in enumerate(np.linspace(starts, ends, 5).tolist()):
        fingers = [{"x": x, "y": y, "id": k} for k, (x, y) in enumerate(points)]
        session.send(
            "Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": fingers}
        )
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_pointing_or_tapping_names_the_photo_as_text(visit, flat):
    page = visit(flat)
    for photo, x in enumerate((-300, 0, 300)):
        page.mouse.move(*at(page, x))
        expect(page.locator("#spot")).to_have_text(f"From {MARKUP}{photo}.jpg in {flat / 'card'}")
    page = visit(flat, "phone")
    page.touchscreen.tap(*at(page, -150))
    page.locator("#spot a").tap()
    expect(page.locator(":target")).to_be_in_viewport()
    assert page.inner_text(":target").startswith(f"{MARKUP}0.jpg") and page.locator("[onerror]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_finger_scrolls_the_page_until_a_pinch_zooms_around_its_middle(visit, flat):
    page, fit = visit(flat, "phone"), 358 / 700
    touch(page, [at(page, 30), at(page, 70)], [at(page, -10), at(page, 110)])
    zoom, (x, y) = looking_at(page, flat)
    assert zoom == pytest.approx(3 * fit, rel=0.02) and (x + 50 / zoom, y) == pytest.approx(
        (350 + 50 / fit, 120), abs=3
    )
    touch(page, [at(page)], [at(page, 60, -40)])
    assert looking_at(page, flat)[1] == pytest.approx((x - 60 / zoom, y + 40 / zoom), abs=2)
    page.tap("#zoom-fit")
    assert looking_at(page, flat)[0] == pytest.approx(fit, rel=0.02)
    before = page.evaluate("scrollY")
    touch(page, [at(page)], [at(page, 0, -100)])
    page.wait_for_function("(before) => scrollY > before + 50", arg=before)


def test_keys_pan_the_wheel_scrolls_and_the_picture_stays_in_sight(visit, flat):
    page = visit(flat)
    for key in ("+", "ArrowRight"):
        page.press("#viewer", key)
    assert np.hstack(looking_at(page, flat)) == pytest.approx((2, 390, 120), abs=1)
    drag(page, 2000, 2000)
    assert looking_at(page, flat)[1] == pytest.approx((175, 65), abs=1.5)  # the top left corner
    page.mouse.move(*at(page))
    page.keyboard.down("Control")
    page.mouse.wheel(0, 40)
    page.keyboard.up("Control")
    assert 1.2 < (zoom := looking_at(page, flat)[0]) < 1.5
    before = page.evaluate("scrollY")
    page.mouse.wheel(0, 100)
    page.wait_for_function("(before) => scrollY > before", arg=before)
    assert looking_at(page, flat)[0] == pytest.approx(zoom, abs=0.01)


def test_seams_and_outlines_are_drawn_where_they_are(visit, flat):
    page = visit(flat)
    plain = shown(page)

    def columns_of(overlay, rows):
        page.check(overlay)
        changed = cv2.absdiff(shown(page), plain).max(2) > 50
        page.uncheck(overlay)
        return np.flatnonzero(changed[rows].any(0))

    seams = columns_of("#show-seams", np.s_[:])
    assert set(np.digitize(seams, [187, 323, 377, 513])) == {1, 3}  # within the two overlaps
    edges = np.abs(columns_of("#show-outlines", np.s_[50:200])[:, None] - [0, 190, 320, 380, 510, 700])
    assert edges.min(1).max() <= 3 and edges.min(0)[1:-1].max() <= 1


def test_the_worst_seam_comes_first_and_leads_to_its_place(visit, flat):
    page = visit(flat)
    first = page.locator("#worst-seams figure").first
    expect(first).to_contain_text(f"Large difference between {MARKUP}1.jpg and {MARKUP}2.jpg")
    first.locator("img").click()
    expect(page.locator("#viewer")).to_be_in_viewport()
    zoom, (x, y) = looking_at(page, flat)
    assert zoom > 1.4 and 380 <= x <= 510 and abs(y - 157) < 20


def test_the_first_screen_leads_from_a_left_out_photo_to_its_reason(visit, flat):
    page = visit(flat, "phone")
    verdict = page.locator("#verdict")
    expect(verdict).to_be_in_viewport(ratio=1)
    expect(verdict).to_contain_text("Check this picture: 3 photos left out, 1 doubt, 1 seam to look at.")
    expect(verdict).to_contain_text("which is a small error")
    expect(verdict).to_contain_text(f"{MARKUP}1.jpg and {MARKUP}2.jpg fit poorly. See the pair")
    assert verdict.get_by_role("link", name="See the pair").get_attribute("href") == "#pair-1-2"
    expect(verdict).to_contain_text(f"with no match to confirm it: {MARKUP}2.jpg")
    verdict.get_by_role("link", name="stray.jpg").tap()
    reason = page.locator(":target")
    expect(reason).to_be_in_viewport()
    assert reason.inner_text().strip().startswith("stray.jpg") and "matches no other photo" in reason.inner_text()
    expect(reason.locator(".pair").first).to_contain_text("Rejected: ")


def test_the_graph_tells_used_pairs_from_a_left_out_groups_and_is_easy_to_hit(visit, flat):
    page = visit(flat, "phone")
    page.tap("#match-graph summary")
    assert [page.locator(f"#graph .{state}").count() for state in ("used", "unused")] == [2, 1]
    assert page.locator("#graph text").first.bounding_box()["height"] >= 13
    link = page.locator("#graph a:has(.unused)")
    link.focus()
    assert link.evaluate("(link) => getComputedStyle(link).outlineStyle") == "none"
    page.keyboard.press("Enter")
    expect(page.locator(":target")).to_be_in_viewport()
    expect(page.locator(":target")).to_contain_text("They match, but are not in this picture.")
    assert page.evaluate("getComputedStyle(document.querySelector('#graph .reach')).strokeWidth") == "22px"


def test_a_full_circle_wraps(visit, ring):
    page = visit(ring)
    before = shown(page)
    drag(page, 300)
    assert cv2.absdiff(shown(page), np.roll(before, 300, 1)).mean() < 2
    page.mouse.move(*at(page, 200))
    name = page.inner_text("#spot")
    page.click("#zoom-fit")
    page.mouse.move(*at(page, -100))
    assert page.inner_text("#spot") == name and name.startswith("From ")


def test_looking_around_shows_what_a_camera_saw(visit, ring):
    page = visit(ring)
    page.check("#look-around")
    drag(page, 330, 20)
    drag(page, 330)  # to the picture's edge
    view = shown(page)
    page.mouse.move(*at(page))
    photo = cv2.imread(ring / "card" / page.inner_text("#spot b"))
    # Only between two true perspectives does a homography hold over a wide angle.
    _, points = fitted(view, photo, cv2.findHomography)
    assert len(points) > 80 and np.ptp(points[:, 1, 0]) > 0.75 * SIZE[0]


def test_filled_areas_are_named_and_can_be_shown(visit, tmp_path):
    first, second = row(0, 2)
    save_all(tmp_path / "card", [first[:180], second[60:]])  # leaves the top right and the bottom left open
    page = visit(reported(tmp_path, fill=True))
    expect(page.locator("#verdict")).to_contain_text("of the picture is made up")
    plain = shown(page)
    page.check("#show-filled")
    tinted = cv2.resize(cv2.absdiff(shown(page), plain).max(2), (510, 240)) > 20
    truth = np.zeros_like(tinted)
    truth[:60, 320:] = truth[180:, :190] = True
    assert (tinted != truth).mean() < 0.02
    page.mouse.move(*at(page, 250, -130))
    expect(page.locator("#spot")).to_contain_text("Made up")
