"""Whole batches: names, resuming, failures and templates."""

import json
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from stitcher import stitch, stitch_batch
from stitcher.batch import grouping, run, runners, stitching
from stitcher.match.matcher import Matcher
from tests.cards import command, groups_of, row, save, save_all


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [save_all("card/day", row(0), "a"), save_all("card/day", row(1, 2), "b"), save_all("card/night", row(2, 2))]


def states(result):
    assert not result["failed"]
    return [panorama["state"] for panorama in result["panoramas"]]


def pictures(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.jpg")}


def test_each_panorama_is_written_under_the_name_of_its_photos(card):
    save("card/day/stray.jpg", row(3, 1)[0])
    status, result, messages = command("--batch", "card", "-o", "new/out")
    assert status == 0 and groups_of(result) == card
    assert [each["output"] for each in result["panoramas"]] == [
        f"new/out/{name}.jpg" for name in ("day_a0", "day_b0", "night_0")
    ]
    assert [each["width"] for each in result["panoramas"]] == pytest.approx([700, 510, 510], abs=3)
    assert messages.endswith("Panoramas: 3 written. Photos left out: 1.\n")
    assert {path.suffix or path.name for path in Path("new/out/.stitch").iterdir()} == {".json", "lock"}


def test_the_bytes_depend_neither_on_jobs_nor_on_rounds_nor_on_processes(monkeypatch):
    stitch_batch("card", "one", jobs=1)
    monkeypatch.setattr(runners, "_WORTH_PROCESSES", 2)
    stitch_batch("card", "two", jobs=2, processes=True)
    monkeypatch.setattr(run, "_PHOTOS_PER_ROUND", 1)
    stitch_batch("card", "four", jobs=4)
    assert len(pictures("one")) == 3 and pictures("one") == pictures("two") == pictures("four")


def test_only_what_changed_is_stitched_again(monkeypatch):
    first = stitch_batch("card", "card/day")  # among the photos, where its panoramas must not count as more
    with monkeypatch.context() as patch:
        patch.setattr(grouping, "detect", None)
        second = stitch_batch("card", "card/day")
    assert states(second) == ["up to date"] * 3
    assert [each | {"state": "written"} for each in second["panoramas"]] == first["panoramas"]
    Path("card/day/day_a0.jpg").unlink()
    assert states(stitch_batch("card", "card/day")) == ["written", "up to date", "up to date"]
    save("card/day/b1.jpg", row(1, 2)[1] // 2)
    assert states(stitch_batch("card", "card/day")) == ["up to date", "written", "up to date"]
    assert states(stitch_batch("card", "card/day", quality=50, dry_run=True)) == ["planned"] * 3


def test_a_killed_batch_resumes(card):
    card += [save_all("card/zoo", row(seed), f"{seed}-") for seed in range(4, 8)]
    with subprocess.Popen([sys.executable, "-m", "stitcher", "--batch", "card", "-o", "out", "--jobs", "1"]) as batch:
        while not list(Path("out/.stitch").glob("*_*.json")) and batch.poll() is None:
            time.sleep(0.002)
        batch.kill()
    result = stitch_batch("card", "out")
    assert groups_of(result) == card and set(states(result)) == {"written", "up to date"}
    assert {path.suffix or path.name for path in Path("out/.stitch").iterdir()} == {".json", "lock"}


@pytest.mark.parametrize("second", ["A", "B"], ids=["one tree", "two cards"])
def test_batches_that_share_a_folder_take_turns(second):
    for seed, name in enumerate("AB"):
        save_all(f"{name}/DCIM", row(seed, 2), "IMG_")
    start = [sys.executable, "-m", "stitcher", "--json", "-o", "out", "--batch"]
    batches = [subprocess.Popen([*start, name], stdout=subprocess.PIPE) for name in ("A", second)]
    results = [json.loads(batch.communicate()[0]) for batch in batches]
    assert sorted(state for result in results for state in states(result)) == [
        "up to date" if second == "A" else "written",
        "written",
    ]
    assert len(set(pictures("out").values())) == len({"A", second})


@pytest.mark.parametrize("link", [False, True])
def test_an_input_keeps_its_name_even_with_force(link):
    stray = Path(save("card/zoo/stray.jpg" if link else "card/night/night_0.jpg", row(3, 1)[0]))
    if link:
        Path("card/night/night_0.jpg").symlink_to(stray.absolute())
    before = stray.read_bytes()
    for state in ("written", "up to date"):
        result = stitch_batch("card", "card/night", force=True)
        assert states(result) == [state] * 3 and stray.read_bytes() == before
        assert re.fullmatch(r"card/night/night_0\.\w{8}\.jpg", result["panoramas"][2]["output"])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("night_0_files", {"format": "dzi"}),
        ("night_0.html", {"report": "i.html"}),
        ("i.html", {"report": "card/i.html"}),
    ],
)
def test_no_tiles_or_page_replace_an_input_of_another_job(name, options):
    stray = Path(save("card/night_0_files/stray.jpg", row(3, 1)[0]))
    if name.endswith(".html"):
        Path("card", name).symlink_to(stray.absolute())
    before = stray.read_bytes()
    [failure] = stitch_batch("card", "card", force=True, **options)["failed"]
    assert name in failure["reason"] and stray.read_bytes() == before


@pytest.mark.parametrize("length", [5000, 10], ids=["headers", "nothing"])
def test_a_folder_in_which_nothing_decodes_is_listed(card, length):
    for name in card[2]:
        Path(name).write_bytes(Path(name).read_bytes()[:length])
    result = stitch_batch("card/night", "out", report="index.html")
    assert states(result) == [] and [each["photo"] for each in result["left_out"] if each["unreadable"]] == card[2]


def test_names_never_collide_within_a_run_or_between_runs():
    save_all("other/night", row(4, 2))
    save_all("third/NIGHT", row(5, 2))
    names = [each["output"] for each in stitch_batch(["card/night", "other"], "out")["panoramas"]]
    before = pictures("out")
    assert states(stitch_batch("third", "out")) == ["written"]
    assert len({name.lower() for name in pictures("out")}) == 3 and before.items() < pictures("out").items()
    again = stitch_batch(["other", "card/night"], "out")
    assert [each["output"] for each in again["panoramas"]] == names[::-1] and states(again) == ["up to date"] * 2


def test_panoramas_that_start_with_links_to_one_photo_keep_their_names(card):
    for folder in map(Path, ("links/a/night", "links/b/night")):
        folder.mkdir(parents=True)
        for photo in map(Path, card[2]):
            (folder / photo.name).symlink_to(photo.absolute())
    stitch_batch("links", "out")
    assert states(stitch_batch("links", "out")) == ["up to date"] * 2


def test_bad_files_do_not_stop_the_rest(card):
    Path("card/day/text.jpg").write_text("not a photo")
    Path("card/day/cut.jpg").write_bytes(Path(card[2][0]).read_bytes()[:5000])
    save("card/day/white.jpg", np.full((240, 320, 3), 255, np.uint8))
    status, result, messages = command("--batch", "card", "-o", "out", "-q")
    assert status == 0 and groups_of(result) == card
    assert {Path(each["photo"]).stem: each["unreadable"] for each in result["left_out"]} == {
        "text": True,
        "cut": True,
        "white": False,
    }
    assert "text.jpg is not a JPEG" in messages and "cut.jpg cannot be read" in messages and "white" not in messages


def test_a_failed_panorama_does_not_stop_the_rest(card, monkeypatch):
    save("out/day_b0.jpg", row(9, 1)[0])
    foreign, assemble = pictures("out"), stitching.assemble
    monkeypatch.setattr(
        stitching, "assemble", lambda survey, *rest: assemble(survey if len(survey.cache.photos) < 3 else None, *rest)
    )
    status, result, _ = command("--batch", "card", "-o", "out")
    assert status == 1 and groups_of(result) == card[2:] and [each["photos"] for each in result["failed"]] == card[:2]
    assert "--force" in result["failed"][1]["reason"] and foreign.items() < pictures("out").items()
    monkeypatch.setattr(stitching, "assemble", assemble)
    assert states(stitch_batch("card", "out", force=True)) == ["written", "written", "up to date"]


def test_a_group_that_the_cameras_split_gives_both_panoramas(card, monkeypatch):
    class OneGroup(Matcher):
        def match(self, photos):
            graph = super().match(photos)
            vars(graph)["groups"] = [sorted(photos)]
            return graph

        def without_strays(self, graph, group):
            return replace(graph)

    monkeypatch.setattr(grouping, "Matcher", OneGroup)
    monkeypatch.setattr(grouping, "_shows_one_view", lambda graph: False)
    result = stitch_batch("card/day", "out")
    assert groups_of(result) == card[:2] and not result["left_out"]
    assert sorted(pictures("out")) == ["day_a0+1.jpg", "day_a0.jpg"]


def test_grey_and_colour_photos_join(card):
    save(card[2][0], row(2, 2)[0][..., 1].copy())
    result = stitch_batch("card/night", "out", format="png")
    assert groups_of(result) == card[2:] and Path("out/night_0.png").read_bytes().startswith(b"\x89PNG")


def test_a_template_serves_every_folder_without_matching(card):
    first = stitch(card[2])
    first.save_project("rig.pto")
    save_all("card/fog", [np.full((240, 320, 3), 128, np.uint8)] * 2)
    status, result, _ = command("--batch", "card", "-o", "out", "--template", "rig.pto")
    assert status == 1 and [each["photos"] for each in result["failed"]] == [card[0] + card[1]]
    assert [(each["width"], each["pairs"]) for each in result["panoramas"]] == [(first.width, [])] * 2


def test_a_mask_within_the_tree_is_no_job_for_the_template(card):
    stitch(card[2]).save_project("rig.pto")
    shutil.rmtree("card/day")
    save("card/mask.png", np.full((240, 320), 255, np.uint8))
    assert states(stitch_batch("card", "out", template="rig.pto", mask="card/mask.png")) == ["written"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "The folder nowhere does not exist"),
        (["card/night/0.jpg"], "0.jpg is not a folder"),
        (["empty"], "No photos were found in empty"),
        (["card", "-o", "card/night/0.jpg"], "card/night/0.jpg cannot be made"),
        (["card", "--report", "notes.html"], "notes.html exists"),
        (["card", "--mask", "gone.png"], "gone.png does not exist"),
    ],
)
def test_a_batch_that_cannot_start_says_why(arguments, words):
    Path("empty").mkdir()
    shutil.copy(__file__, "notes.html")
    status, result, messages = command("--batch", *arguments)
    [failure] = result["failed"]
    assert status == 1 and words in messages and not Path("panoramas").exists()
    assert messages == f"Error: {failure['reason']}\n"


def test_a_fault_that_every_folder_meets_is_said_once():
    Path("rig.pto").write_text("no project")
    status, result, messages = command("--batch", "card", "--template", "rig.pto")
    assert status == 1 and len(result["failed"]) == 2 and messages.count("rig.pto, line 1") == 1
