import numpy as np
import pytest

from stitcher.align.bundle import Bundle, BundleState
from stitcher.align.lenses import LensKit
from stitcher.geometry.camera import Motion
from stitcher.geometry.lens import Lens
from stitcher.geometry.rotation import rotation_about
from stitcher.model.alignment import Matches, Pair
from stitcher.model.view import View


@pytest.mark.parametrize("fisheye", [False, True])
def test_derivatives_agree_with_finite_differences(fisheye):
    rng = np.random.default_rng(0)
    photos = [View(id, "", None, 600, 400) for id in range(2)]
    lenses = [Lens(600, 400, focal, *rng.normal(0, 0.01, 3), 3, -2, fisheye) for focal in (500, 560)]
    link = Pair(0, 1, points=Matches(*rng.uniform(100, 300, (2, 30, 2))))
    bundle = Bundle.of(Motion.PERSPECTIVE, LensKit(photos, [0, 1], lenses, [False] * 2), [link], 30)
    rig = BundleState(rotation_about(rng.normal(0, 0.1, (2, 3))), rng.normal(0, 0.1, (2, 3)), tuple(lenses))
    jacobian, _ = bundle.jacobian(rig)
    for unknown, step in enumerate(np.eye(24) * 1e-6):
        after, before = (bundle.jacobian(bundle.stepped(rig, sign * step))[1] for sign in (1, -1))
        assert jacobian[..., unknown] == pytest.approx((after - before) / 2e-6, abs=1e-4), unknown
