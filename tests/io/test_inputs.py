from pathlib import Path

import pytest

from stitcher.io.inputs import list_inputs, photos_in
from stitcher.io.write import write_picture
from stitcher.model.options import MAX_PHOTOS
from stitcher.runtime.errors import StitchError
from tests.io.photo_kinds import jpeg, picture_of, scene


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        Path(name).write_bytes(jpeg(scene(16, 16)))


def make_panorama(name):
    write_picture(Path(name), picture_of(scene()), [], quality=92, strip_metadata=True)


def test_a_folder_stands_for_its_photos_in_natural_order():
    Path("trip/inner.jpg").mkdir(parents=True)
    photos = ["trip/a2.JPG", "trip/A10.heic", "trip/a11.nef", "trip/b.jpeg"]
    make(*photos, "trip/A2.CR2", "trip/.hidden.jpg", "trip/._b.jpeg", "trip/b.jpeg.xmp", "trip/b.mov")
    for name in ("trip/pano.jpg", "trip/pano.tif", "trip/pano.dzi"):
        make_panorama(name)
    assert list_inputs(["trip"]) == photos
    assert list(Path("trip/pano_files/0").iterdir()) and photos_in("trip/pano_files/0") == []


def test_a_file_counts_once_under_its_first_name():
    make("a.jpg", "b.jpg")
    Path("link.jpg").symlink_to("a.jpg")
    assert list_inputs(["./b.jpg", Path("a.jpg"), "link.jpg", ".", "absent.jpg"]) == ["./b.jpg", "a.jpg", "absent.jpg"]


def test_only_our_own_panorama_at_the_output_is_dropped():
    make("a.jpg")
    make_panorama("pano.jpg")
    assert list_inputs(["a.jpg", "pano.jpg"], Path("pano.jpg").absolute()) == ["a.jpg"]
    assert list_inputs(["a.jpg", "pano.jpg"], Path("a.jpg")) == ["a.jpg", "pano.jpg"]


def test_bad_lists_are_refused():
    with pytest.raises(StitchError, match="holds no photos"):
        list_inputs(["."])
    with pytest.raises(StitchError, match="type int"):
        list_inputs([7])
    with pytest.raises(StitchError, match="limit"):
        list_inputs([f"{number}.jpg" for number in range(MAX_PHOTOS + 1)])
