"""The command: exit statuses, the JSON result, errors and gates."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.align.omissions import ALONE
from stitcher.cli import main
from tests.cards import command, row, save, save_all
from tests.io.photo_kinds import contents
from tests.scenes import b_from_a, photograph, sphere_world

PAIR = ["0.jpg", "1.jpg"]
DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_all(".", row(0, 2))
    save("stray.jpg", row(1, 1)[0])
    save("blank.jpg", np.full((240, 320, 3), 200, np.uint8))
    Path("text.jpg").write_text("not a photo")
    Path("cut.jpg").write_bytes(Path("1.jpg").read_bytes()[:5000])
    for suffix in ("html", "pto"):
        Path(f"mine.{suffix}").write_text("a day's work")


def test_the_result_describes_the_panorama_in_documented_fields():
    views = [photograph(sphere_world(), yaw) for yaw in (-15, 15)]
    save_all(".", [view.pixels for view in views])
    status, result, messages = command(*PAIR, "-o", "./pano.png")
    [panorama], [pair] = result["panoramas"], result["panoramas"][0]["pairs"]
    assert status == 0 and messages.startswith("Wrote ./pano.png")
    assert result == {"version": 1, "panoramas": [panorama], "left_out": [], "failed": []}
    assert (panorama["output"], panorama["photos"], panorama["mode"]) == ("./pano.png", PAIR, "rotation")
    assert cv2.imread("pano.png").shape[:2] == (panorama["height"], panorama["width"])
    assert [pair["a"], pair["b"]] == PAIR and 20 < pair["inliers"] <= pair["matches"] and pair["cross_check_px"] < 1
    shared = np.array([[[300.0, 50], [450, 300]]])
    found, true = (cv2.perspectiveTransform(shared, np.array(each)) for each in (pair["b_from_a"], b_from_a(*views)))
    assert np.abs(found - true).max() < 0.2
    manual = (DOCS / "results.md").read_text()
    assert not [key for key in (*result, *panorama, *pair, *panorama["cameras"][0]) if f"`{key}`" not in manual]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["0.jpg", "gone.jpg"], "gone.jpg does not exist"),
        (["0.jpg", "text.jpg"], "text.jpg is not a JPEG"),
        (["0.jpg", "cut.jpg"], "cut.jpg cannot be read"),
        (["0.jpg"], "0.jpg is the only photo"),
        (["0.jpg", "stray.jpg"], "No overlap was found between 0.jpg and stray.jpg"),
        (["0.jpg", "blank.jpg"], "blank.jpg is blank"),
        (["0.jpg", "text.jpg", "-o", "no/pano.jpg"], "The folder of no/pano.jpg does not exist"),
        ([*PAIR, "-o", "pano.gif"], "pano.gif names no format"),
        ([*PAIR, "-o", "1.jpg", "--force"], "1.jpg is one of the photos"),
        ([*PAIR, "-o", "stray.jpg"], "stray.jpg exists"),
        ([*PAIR, "--mask", "stray.jpg", "-o", "stray.jpg", "--force"], "stray.jpg is one of the photos or other"),
        ([*PAIR, "--report", "mine.html"], "mine.html exists"),
        ([*PAIR, "--report", "1.jpg", "--force"], "1.jpg is not the name of a web page"),
        ([*PAIR, "--report", "no/report.html"], "The folder of no/report.html does not exist"),
        ([*PAIR, "--project", "mine.pto"], "mine.pto exists"),
        ([*PAIR, "--layers", "mine.pto"], "mine.pto is not a folder"),
        ([*PAIR, "--layers", "panorama.jpg"], "panorama.jpg is named for two outputs"),
        ([*PAIR, "--layers", ".", "-o", "layer0007.tif"], "layer0007.tif is a name that --layers uses"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(arguments, words):
    before = contents(Path())
    status, result, messages = command(*arguments)
    [failure] = result["failed"]
    assert status == 1 and result == {"version": 1, "panoramas": [], "left_out": [], "failed": [failure]}
    assert failure["photos"][0] == "0.jpg" and words in failure["reason"]
    assert messages == f"Error: {failure['reason']}\n" and contents(Path()) == before


@pytest.mark.parametrize(
    "wrong",
    [
        "--ratio 2",
        "--jobs 0",
        "--max-error -1",
        "--max-error nan",
        "--lens rectilinear --fov 180",
        "--dry-run",
        "--batch --layers x",
        "--lens fisheye --fov 180 --mode flat",
    ],
)
def test_wrong_usage_gives_status_2(wrong):
    status, result, messages = command(*PAIR, *wrong.split())
    assert (status, result) == (2, None) and "Usage:" in messages


@pytest.mark.parametrize("wrong", [{"quality": 0}, {"quality": 500}, {"quality": 9.5}, {"seed": 1.5}, {"jobs": "2"}])
def test_a_wrong_number_raises_in_python_and_writes_nothing(wrong):
    before, [name] = contents(Path()), wrong
    options, saving = ({}, wrong) if name == "quality" else (wrong, {})
    with pytest.raises(ValueError, match=f"{name} must be a whole number"):
        stitcher.stitch(PAIR, **options).save("pano.jpg", **saving)
    with pytest.raises(ValueError, match=f"{name} must be a whole number"):
        stitcher.stitch_batch(".", "out", **wrong)
    assert contents(Path()) == before


def test_a_wrong_option_is_named_before_any_folder_is_read():
    Path("empty").mkdir()
    with pytest.raises(ValueError, match="mode must be one of"):
        stitcher.stitch("empty", mode="sideways")


def test_a_photo_left_out_gives_status_3_and_is_named_even_when_quiet():
    status, result, messages = command(*PAIR, "stray.jpg", "-q")
    assert status == 3 and Path("panorama.jpg").exists() and result["left_out"][0]["photo"] == "stray.jpg"
    assert messages == f"Left out: stray.jpg {ALONE}.\n"


@pytest.mark.parametrize(("size", "ripple"), [((480, 360), 0), ((480, 360), 1), ((1600, 1200), 5)])
def test_error_px_is_the_true_misalignment_and_gates_the_status(size, ripple):
    """The last photo is rippled, as no camera could explain. The largest is aligned at half its size."""
    views = [photograph(sphere_world(), yaw, size=size) for yaw in (-35, 0, 35)]
    pixels = np.float32(np.mgrid[: size[0], : size[1]].T)
    shown = pixels + ripple * np.sin(pixels[..., ::-1] * np.float32(6 * np.pi / size[1]))
    rippled = cv2.remap(views[2].pixels, shown, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    names = save_all(".", [views[0].pixels, views[1].pixels, rippled])
    panorama = stitcher.stitch(names)
    in_1 = views[1].to_pixels(views[2].to_world(shown[::8, ::8]))
    shared = ((in_1 >= 0) & (in_1 < size)).all(-1)
    placed = panorama.alignment.cameras[2].photo_from_world(
        panorama.alignment.cameras[1].world_from_photo(in_1[shared])
    )
    true = np.linalg.norm(placed - pixels[::8, ::8][shared], axis=1).mean()
    entry = panorama.describe()
    clean, bent = (pair["error_px"] for pair in entry["pairs"])
    assert bent == pytest.approx(true, rel=0.15, abs=0.08) and true >= 0.7 * ripple
    if ripple:
        assert [camera["error_px"] for camera in entry["cameras"]][::2] == [clean, bent] and clean < bent / 3
    if size[0] < 1000:
        status, _, messages = command(*names, "--max-error", 0.25)
        assert (status, "over --max-error 0.25" in messages) == ((3, True) if ripple else (0, False))
        assert Path("panorama.jpg").exists()


def test_seam_error_rises_with_what_differs_at_the_seam():
    left, right = row(0, 2)
    noisy = np.uint8(np.clip(right + np.random.default_rng(0).normal(0, 12, right.shape), 0, 255))
    same, different = (stitcher.stitch([left, other]).describe()["seam_error"] for other in (right, noisy))
    assert same < 1 and different > 3


def test_the_documented_ci_recipe_catches_a_lost_photo():
    recipe = re.search("```sh\n(.*?)```", (DOCS / "results.md").read_text(), re.DOTALL)[1]
    script = f'stitch() {{ "{sys.executable}" -m stitcher "$@"; }}\n{recipe}'
    save_all("samples/pair", row(0, 2))
    assert subprocess.run(["sh", "-c", script]).returncode == 0 and Path("results/pair.html").exists()
    Path("stray.jpg").rename("samples/pair/2.jpg")
    assert subprocess.run(["sh", "-c", script]).returncode == 1


def test_a_project_is_written_rendered_and_reused():
    status, result, _ = command(*PAIR, "--project", "p.pto", "--layers", "layers", "--report", "r.html")
    [first] = result["panoramas"]
    assert status == 0 and sorted(map(str, Path("layers").iterdir())) == first["layers"] and len(first["layers"]) == 2
    status, result, _ = command("p.pto", "-o", "again.tif", "--report", "r.html")
    assert status == 0 and result["panoramas"][0]["width"] == first["width"]
    status, result, messages = command(*PAIR, "--template", "p.pto", "--max-error", 5, "--report", "r.html")
    assert status == 3 and result["panoramas"][0]["error_px"] is None and "no matched points" in messages


def test_a_project_that_fails_hides_nothing_that_was_written():
    Path("1.jpg").rename('1".jpg')
    status, result, messages = command("0.jpg", '1".jpg', "--project", "p.pto", "--layers", "layers")
    [panorama], [failure] = result["panoramas"], result["failed"]
    assert status == 1 and "p.pto cannot hold" in failure["reason"] and "Wrote panorama.jpg" in messages
    assert Path(panorama["output"]).exists() and len(panorama["layers"]) == 2 and "project" not in panorama


def test_files_on_another_drive_are_named_in_full(monkeypatch):
    def relpath(path, start):
        raise ValueError("path is on mount 'D:', start on mount 'C:'")

    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", relpath)
        assert command(*PAIR, "--project", "p.pto")[0] == 0
        stitcher.stitch_batch(".", "out", report="index.html")
    assert f'n"{Path("0.jpg").resolve()}"' in Path("p.pto").read_text() and command("p.pto")[0] == 0
    assert next(Path("out").absolute().glob("*.html")).as_uri() in Path("index.html").read_text()


def test_the_bytes_do_not_depend_on_jobs():
    names = save_all(".", [photograph(sphere_world(), yaw, noise=2).pixels for yaw in (-60, -25, 10, 45)])
    for jobs in (1, 5):
        assert command(*names, "--jobs", jobs, "-o", f"{jobs}.png")[0] == 0
    assert Path("1.png").read_bytes() == Path("5.png").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], "numpy|cv2|pyvips"), (PAIR, r"stitcher\.batch|stitcher\.report|jinja2|scipy|dask|distributed|tqdm")],
)
def test_a_run_imports_only_what_it_needs(arguments, unwanted):
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "stitcher", *arguments], capture_output=True)
    assert run.returncode == 0 and b" click\n" in run.stderr
    assert not re.findall(rf"\| +({unwanted})\b", run.stderr.decode())


def test_help_lists_every_option(capsys):
    main(["--help"], standalone_mode=False)
    text = capsys.readouterr().out
    assert not [name for option in main.params for name in option.opts if name[0] == "-" and name not in text]


def test_a_batch_shows_its_progress_on_a_terminal():
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with subprocess.Popen([sys.executable, "-m", "stitcher", "--batch", "."], stderr=theirs) as batch:
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:  # Linux ends a terminal with an error
            while more := terminal.read(4096):
                shown += more
    assert batch.returncode == 0 and b"Batch:" in shown and b"Panoramas: 1 written" in shown
