"""What released versions stored still opens. The files beside this one are their output: never regenerate them.

The photos of 0.2.0 are from `tests.scenes`: a row at yaws of -30, 0 and 30 degrees, and two tiles 190 pixels apart.
"""

import hashlib
import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import stitcher
from stitcher.summary import Summary
from tests import scenes
from tests.cards import command, groups_of

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(HERE / "0.2.0", tmp_path / "stored"))


def loaded(name):
    return json.loads(Path(name).read_text())


def fields(value, path=""):
    """The path and the type of all that a result holds. The names of the stages are not promised."""
    if isinstance(value, dict) and not path.endswith("seconds"):
        return {field for key, each in value.items() for field in fields(each, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, list)} | {field for each in value for field in fields(each, f"{path}[]")}
    return {(path, type(value))}


def test_a_project_of_0_1_0():
    panorama = stitcher.stitch([HERE / "0.1.0.pto"])
    assert panorama.to_array().shape == (788, 1460, 3)
    found = [panorama.panorama_from_photo((100, 200), photo) for photo in range(3)]
    assert np.allclose(found, [(120.158, 184.499), (532.493, 185.825), (902.803, 204.315)], atol=0.01)
    assert panorama.describe()["error_px"] < 0.3


def test_a_project_keeps_its_cameras_crop_masks_and_points():
    panorama = stitcher.stitch(["row.pto"])
    picture, entry = panorama.to_array(), panorama.describe()
    assert picture.shape == (210, 532, 3) and entry["projection"] == "cylindrical"
    x, y = np.meshgrid(np.arange(532) - 255.5, np.arange(210) - 104.5) / (552 / np.radians(114.1076))
    error = np.float32(picture) - scenes.sphere_world().colours(np.dstack([np.sin(x), y, np.cos(x)]))
    assert np.abs(cv2.blur(error, (4, 4))).mean() < 2  # the blur takes out JPEG's noise
    centres = [panorama.panorama_from_photo((159.5, 119.5), photo) for photo in range(3)]
    assert np.allclose(centres, [(110.4, 104.5), (255.5, 104.5), (400.6, 104.5)], atol=0.1)
    assert [pair["inliers"] for pair in entry["pairs"]] == [25, 25] and entry["error_px"] < 0.2
    panorama.save_project("again.pto")
    assert Path("again.pto").read_text().count('p"-2 199 -2 241 40 241 40 199"') == 3


def test_a_flat_project_serves_as_a_template():
    panorama = stitcher.stitch(["card/scan/0.jpg", "card/scan/1.jpg"], template="scan.pto")
    assert panorama.to_array().shape == (240, 510, 3) and panorama.describe()["mode"] == "flat"
    assert np.allclose([panorama.panorama_from_photo((0, 0), k) for k in (0, 1)], [(0, 0), (190, 0)], atol=0.1)


def test_a_result_is_understood_and_all_its_fields_are_still_given():
    old = loaded("result.json")
    summary = Summary(old, False, None)
    assert summary.status == 3 and summary.problems() == ["Left out: card/scan/stray.jpg overlaps no other photo."]
    assert list(summary.account(verbose=True))[-1] == "Wrote scan.jpg: 510 × 240, planar, from 2 photos."
    status, new, _ = command("card/scan", "-o", "scan.jpg", "--project", "scan.pto")  # the project is still ours
    assert status == 3 and new["version"] == 1 and fields(old) <= fields(new)


def test_a_batch_goes_on_in_its_folder_under_the_same_names():
    for name, taken in (("row", 1591012800.0), ("scan", None)):  # a record's owner is a hash of where its photo lay
        owner = hashlib.sha256(ascii((str(Path(f"card/{name}/0.jpg").resolve()), taken)).encode()).hexdigest()[:24]
        record = Path(f"panoramas/.stitch/{name}_0.json")
        record.write_text(json.dumps(loaded(record) | {"owner": owner}))
    old, (status, new, _) = loaded("batch.json"), command("--batch", "card")
    assert status == 0 and groups_of(new) == groups_of(old) and fields(old) <= fields(new)
    outputs = [[each["output"] for each in result["panoramas"]] for result in (old, new)]
    assert outputs == [sorted(map(str, Path("panoramas").glob("*.jpg")))] * 2
    assert [each["state"] for each in command("--batch", "card")[1]["panoramas"]] == ["up to date"] * 2


def test_a_batch_keeps_the_panoramas_of_photos_that_lay_elsewhere():
    before = {path: path.read_bytes() for path in Path("panoramas").glob("*.jpg")}
    assert command("--batch", "card")[0] == 0 and len(list(Path("panoramas").glob("*.jpg"))) == 4
    assert {path: path.read_bytes() for path in before} == before
