"""The EXIF and XMP of a panorama. Only what is listed here is carried over from the photos."""

import math
from collections.abc import Mapping, Sequence

from stitcher.io import exif, vips
from stitcher.io.signature import SOFTWARE, XMP_SIGNATURE
from stitcher.model.view import Picture, View

_CARRIED = {  # by libvips's number for the EXIF directory
    0: "Make Model Artist Copyright",
    2: "DateTimeOriginal OffsetTimeOriginal SubSecTimeOriginal LensMake LensModel FocalLength FNumber ExposureTime "
    "ISOSpeedRatings",
    3: "GPSLatitudeRef GPSLatitude GPSLongitudeRef GPSLongitude",
}
_NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "exifEX": "http://cipa.jp/exif/1.0/",
    "GPano": "http://ns.google.com/photos/1.0/panorama/",
}
_XMP_FORMS = {  # EXIF tag: its XMP property, and the form of the value
    "Make": ("tiff:Make", "{}"),
    "Model": ("tiff:Model", "{}"),
    "Artist": ("dc:creator", "<rdf:Seq><rdf:li>{}</rdf:li></rdf:Seq>"),
    "Copyright": ("dc:rights", '<rdf:Alt><rdf:li xml:lang="x-default">{}</rdf:li></rdf:Alt>'),
    "LensMake": ("exifEX:LensMake", "{}"),
    "LensModel": ("exifEX:LensModel", "{}"),
    "ISOSpeedRatings": ("exif:ISOSpeedRatings", "<rdf:Seq><rdf:li>{}</rdf:li></rdf:Seq>"),
} | {name: (f"exif:{name}", "{}") for name in ("FocalLength", "FNumber", "ExposureTime")}
_XML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"} | dict.fromkeys(map(chr, range(32)), " "))
_SCREEN_RESOLUTION = 72 / exif.MILLIMETRES_PER_INCH  # pixels per millimetre; what EXIF prescribes where none is known


def describe(image: vips.Image, picture: Picture, photos: Sequence[View], *, has_exif: bool) -> vips.Image:
    """Adds the metadata of the earliest of `photos`, if any: as EXIF, or as XMP for a format that has none."""
    first = min(photos, key=lambda photo: (photo.taken or math.inf, not photo.tags, photo.name), default=None)
    tags = first.tags if first else {}
    resolution = _SCREEN_RESOLUTION
    if first and first.resolution:  # a scan keeps its size on paper; a camera's figure measures nothing
        resolution = first.resolution * (1 if first.focal_hint else picture.scale)
    image = image.copy(xres=resolution, yres=resolution)
    image.set_type(vips.TEXT, "resolution-unit", "in")
    properties = _sphere_properties(picture)
    if has_exif:
        for field, value in _exif_fields(tags).items():
            image.set_type(vips.TEXT, field, f"{value} ()")  # libvips drops the last brackets, whoever wrote them
        # libvips writes EXIF text in ASCII, and a credit must stay exact.
        properties += _camera_properties({name: tags.get(name, "") for name in ("Artist", "Copyright")})
    else:
        properties += XMP_SIGNATURE + _camera_properties(tags)
    if properties:
        image.set_type(vips.BLOB, "xmp-data", _xmp_packet(properties))
    return image


def _exif_fields(tags: Mapping[str, str]) -> dict[str, str]:
    return {"exif-ifd0-Software": SOFTWARE} | {
        f"exif-ifd{directory}-{name}": tags[name]
        for directory, names in _CARRIED.items()
        for name in names.split()
        if tags.get(name)
    }


def _camera_properties(tags: Mapping[str, str]) -> str:
    values = {
        name: form.format(tags[tag].translate(_XML_ESCAPES))
        for tag, (name, form) in _XMP_FORMS.items()
        if tags.get(tag)
    }
    if exif.taken(tags) is not None:
        moment = tags["DateTimeOriginal"].replace(":", "-", 2).replace(" ", "T") + tags.get("OffsetTimeOriginal", "")
        values["exif:DateTimeOriginal"] = moment.translate(_XML_ESCAPES)
    for name, sides in (("GPSLatitude", "NS"), ("GPSLongitude", "EW")):
        if (angle := exif.degrees(tags, name)) is not None:
            values[f"exif:{name}"] = f"{int(abs(angle))},{abs(angle) % 1 * 60:.6f}{sides[angle < 0]}"
    return _elements(values)


def _sphere_properties(picture: Picture) -> str:
    if (sphere := picture.sphere) is None:
        return ""
    return _elements(
        {
            "GPano:ProjectionType": "equirectangular",
            "GPano:UsePanoramaViewer": True,
            "GPano:FullPanoWidthPixels": sphere.full_width,
            "GPano:FullPanoHeightPixels": sphere.full_height,
            "GPano:CroppedAreaImageWidthPixels": picture.width,
            "GPano:CroppedAreaImageHeightPixels": picture.height,
            "GPano:CroppedAreaLeftPixels": sphere.left,
            "GPano:CroppedAreaTopPixels": sphere.top,
        }
    )


def _elements(values: Mapping[str, object]) -> str:
    return "".join(f"<{name}>{value}</{name}>" for name, value in values.items())


def _xmp_packet(properties: str) -> bytes:
    namespaces = "".join(f' xmlns:{prefix}="{address}"' for prefix, address in _NAMESPACES.items())
    return (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        f'<rdf:RDF{namespaces}><rdf:Description rdf:about="">{properties}</rdf:Description></rdf:RDF>'
        '</x:xmpmeta><?xpacket end="w"?>'
    ).encode()
