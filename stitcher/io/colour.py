"""Brings pixels of any depth, colour space and profile into one format."""

from stitcher.io import vips
from stitcher.model.view import PixelFormat, View

INTERPRETATIONS = {(1, 8): "b-w", (1, 16): "grey16", (3, 8): "srgb", (3, 16): "rgb16"}  # by channels and bits
_WHITE = {"uchar": 255, "ushort": 65535}


def srgb_profile() -> bytes:
    return bytes(vips.Image.profile_load("srgb"))


def split_alpha(image: vips.Image) -> tuple[vips.Image, vips.Image | None]:
    """The colour bands, and if there is alpha, a band that is 255 where the photo is over half opaque and else 0."""
    colours = 4 if image.interpretation == "cmyk" else 1 if image.bands < 3 else 3
    if image.bands == colours:
        return image, None
    return image[:colours], image[colours] > _WHITE[image.format] // 2


def convert(image: vips.Image, photo: View, format: PixelFormat) -> vips.Image:
    """`image` holds the photo's colour bands."""
    if image.interpretation == "cmyk":
        image = _from_inks(image, photo.bits)
    elif photo.bits == 16 and format.spare_bits:
        image = image << format.spare_bits
    if photo.profile and photo.profile != format.profile:
        image = to_srgb(image, photo.profile)
    if image.format == "ushort" and format.bits == 8:
        image = to_8_bits(image)
    elif image.format == "uchar" and format.bits == 16:
        image = (image.cast("ushort") << 8) | image
    return image.bandjoin([image, image]) if image.bands < format.channels else image


def _from_inks(image: vips.Image, bits: int) -> vips.Image:
    if image.get_typeof("icc-profile-data"):
        return image.icc_transform("srgb", embedded=True, depth=bits)
    # With no press named, the inks are the plain complements of red, green and blue, as browsers take them.
    paper = image.invert()
    return (paper[:3] * paper[3] / _WHITE[image.format] + 0.5).cast(image.format)


def to_srgb(image: vips.Image, profile: bytes) -> vips.Image:
    """From grey or RGB in the given profile. Grey stays grey, and alpha is kept."""
    channels, bits = 1 if image.bands < 3 else 3, 8 if image.format == "uchar" else 16
    tagged = image[:channels].copy(interpretation=INTERPRETATIONS[channels, bits])
    tagged.set_type(vips.BLOB, "icc-profile-data", profile)
    converted = tagged.icc_transform("srgb", embedded=True, depth=bits)
    converted = converted[1] if channels == 1 else converted
    return converted.bandjoin(image[channels:]) if image.bands > channels else converted


def to_8_bits(image: vips.Image) -> vips.Image:
    return image.cast("uchar", shift=True)  # the high byte: within a level of dividing by 257, and ten times as fast
