"""Names for the kinds of array that pass between modules.

OpenCV's type stubs do not track element types, so these aliases tell the reader more than they tell mypy.
"""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Floats: TypeAlias = NDArray[Any]
Integers: TypeAlias = NDArray[Any]
Mask: TypeAlias = NDArray[Any]  # boolean
Pixels: TypeAlias = NDArray[Any]  # uint8 or uint16; (height, width) grey, or (height, width, channels) in RGB order
