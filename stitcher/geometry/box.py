"""Rectangles of whole pixels."""

from typing import NamedTuple, Self

from stitcher.runtime.arrays import Pixels


class Box(NamedTuple):
    """Holds the pixels with left <= x < right and top <= y < bottom."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_rect(cls, left: int, top: int, width: int, height: int) -> Self:
        return cls(left, top, left + width, top + height)

    @classmethod
    def of(cls, image: Pixels) -> Self:
        """The whole of an array whose first two axes are rows and columns."""
        return cls(0, 0, image.shape[1], image.shape[0])

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        left, top, right, bottom = self
        return (right - left) * (bottom - top) if right > left and bottom > top else 0

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The slices that pick this box from an array that spans `outer`."""
        x, y = outer.left, outer.top
        return slice(self.top - y, self.bottom - y), slice(self.left - x, self.right - x)

    def moved(self, x: int, y: int) -> "Box":
        return Box(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def grown(self, by: int) -> "Box":
        return Box(self.left - by, self.top - by, self.right + by, self.bottom + by)

    def enlarged(self, factor: int) -> "Box":
        return Box(self.left * factor, self.top * factor, self.right * factor, self.bottom * factor)

    def reduced(self, factor: int) -> "Box":
        """The cells of `factor` × `factor` pixels that this box touches."""
        return Box(self.left // factor, self.top // factor, -(-self.right // factor), -(-self.bottom // factor))

    def __or__(self, other: "Box") -> "Box":
        """The least box around both."""
        if not (self.area and other.area):
            return self if self.area else other
        return Box(
            min(self.left, other.left),
            min(self.top, other.top),
            max(self.right, other.right),
            max(self.bottom, other.bottom),
        )

    def __and__(self, other: "Box") -> "Box":
        """The intersection; its area is 0 if there is none."""
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )


NOWHERE = Box(0, 0, 0, 0)
