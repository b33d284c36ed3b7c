"""Draws the manual's pictures. From the project's root: python -m docs.pictures"""

from pathlib import Path

import cv2
import numpy as np

import stitcher
from tests.scenes import photograph, sphere_world

IMAGES = Path(__file__).parent / "images"
WIDTH, GAP = 1200, 6


def side_by_side(pictures):
    """In one row, WIDTH wide."""
    height = (WIDTH - 2 * GAP * len(pictures)) / sum(each.shape[1] / each.shape[0] for each in pictures)
    sizes = [(round(each.shape[1] * height / each.shape[0]), round(height)) for each in pictures]
    scaled = [cv2.resize(each, size, interpolation=cv2.INTER_AREA) for each, size in zip(pictures, sizes, strict=True)]
    row = np.hstack([np.pad(each, ((GAP, GAP), (GAP, GAP), (0, 0)), constant_values=255) for each in scaled])
    return cv2.resize(row, (WIDTH, len(row)))


def save(name, *rows):
    cv2.imwrite(str(IMAGES / name), np.vstack([side_by_side(row) for row in rows])[..., ::-1], [1, 85])


def with_seams(panorama):
    plan, picture = panorama.plan, panorama.to_array()
    small_from_canvas = plan.small.matrix @ np.linalg.inv(plan.canvas.matrix)
    flags = cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP
    owners = cv2.warpAffine(plan.owners.astype(np.int16), small_from_canvas[:2], picture.shape[1::-1], flags=flags)
    kernel = np.ones((3, 3), np.uint8)
    picture[(cv2.dilate(owners, kernel) > cv2.erode(owners, kernel)) & (cv2.erode(owners, kernel) >= 0)] = (255, 255, 0)
    return picture


def labelled(picture, text):
    picture = cv2.resize(picture, None, fx=300 / len(picture), fy=300 / len(picture), interpolation=cv2.INTER_AREA)
    picture = np.pad(picture, ((0, 36), (0, 0), (0, 0)), constant_values=255)
    return cv2.putText(picture, text, (4, 326), cv2.FONT_HERSHEY_SIMPLEX, 0.75, (0, 0, 0), 1, cv2.LINE_AA)


def main():
    pair = ["sample_images/img1.jpg", "sample_images/img2.jpg"]
    save("result.jpg", [cv2.imread(name)[..., ::-1] for name in pair], [stitcher.stitch(pair).to_array()])
    row = [f"sample_images/row/{name}.jpg" for name in ("left", "middle", "right")]
    save("seams.jpg", [cv2.imread(name)[..., ::-1] for name in row], [with_seams(stitcher.stitch(row, crop=False))])

    world = sphere_world(sky=True, buildings=True)
    ring = [photograph(world, yaw, pitch, fov=90).pixels for yaw in range(0, 360, 40) for pitch in (-45, 5)]
    ring.append(photograph(world, 0, -90, fov=90).pixels)
    front = [photograph(world, yaw, 10, fov=70, size=(400, 480)).pixels for yaw in (-30, 0, 30)]

    def shown(photos, projection):
        return labelled(stitcher.stitch(photos, projection=projection, crop=True).to_array(), projection)

    save(
        "projections.jpg",
        [shown(front, projection) for projection in ("planar", "panini", "cylindrical")],
        [shown(ring, projection) for projection in ("spherical", "little-planet")],
    )


if __name__ == "__main__":
    main()
