"""One camera for every case. A world point is a homogeneous 3-vector: a direction, or a point of the plane z = 1."""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from stitcher.geometry.lens import Lens
from stitcher.runtime.arrays import Floats, Mask


class Motion(Enum):
    """What a camera may do between photos: which of turning about x, y, z and moving along x, y, z."""

    ROTATION = (0, 1, 2)
    TRANSLATION = (3, 4)
    RIGID = (2, 3, 4)
    SIMILARITY = (2, 3, 4, 5)
    PERSPECTIVE = (0, 1, 2, 3, 4, 5)

    @property
    def is_flat(self) -> bool:
        return self is not Motion.ROTATION

    @property
    def can_roll(self) -> bool:
        return 2 in self.value

    @property
    def can_near(self) -> bool:
        return 5 in self.value

    @property
    def mode(self) -> str:
        return "flat" if self.is_flat else "rotation"


@dataclass(frozen=True)
class Camera:
    lens: Lens
    rotation: Floats = field(default_factory=lambda: np.eye(3))  # from the world's axes to the camera's
    position: Floats = field(default_factory=lambda: np.zeros(3))  # the origin, unless the subject is flat
    normal: Floats = field(default_factory=lambda: np.array([0.0, 0, 1]))  # of its plane, which lies at distance 1

    @cached_property
    def camera_from_world(self) -> Floats:
        matrix: Floats = self.rotation @ (np.eye(3) - np.outer(self.position, self.normal))
        return matrix

    @cached_property
    def world_from_camera(self) -> Floats:
        return np.linalg.inv(self.camera_from_world)

    @property
    def resolution(self) -> float:
        """Pixels per world unit at the photo's centre."""
        lens = self.lens
        return float(lens.focal * (1 - lens.a - lens.b - lens.c) / (1 - self.position @ self.normal))

    def photo_from_world(self, points: Floats) -> Floats:
        return self.lens.project(points @ self.camera_from_world.T.astype(points.dtype))

    def world_from_photo(self, pixels: Floats) -> Floats:
        points: Floats = self.lens.unproject(pixels) @ self.world_from_camera.T
        return points

    def sees(self, points: Floats) -> Mask:
        return self.lens.shows(self.photo_from_world(points))

    def in_world(self, new_from_old: Floats) -> "Camera":
        """The same camera after the world's axes were turned."""
        return Camera(
            self.lens, self.rotation @ new_from_old.T, new_from_old @ self.position, new_from_old @ self.normal
        )
