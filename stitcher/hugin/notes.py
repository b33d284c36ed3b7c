"""Names what a project asks for and does not get, where the picture is still right without it."""

import re
from collections.abc import Sequence

from stitcher.hugin.syntax import Script
from stitcher.model.view import View

_NEUTRAL_PHOTOMETRY = dict.fromkeys(("Eev", "Vb", "Vc", "Vd"), 0) | {"Er": 1, "Eb": 1}
_PANORAMA_KEYS = "f w h v S P k E R n"
_IMAGE_KEYS = "w h f v a b c d e g t y p r TrX TrY TrZ Tpy Tpp j S C n Eev Er Eb Ra Rb Rc Rd Re Rt Va Vb Vc Vd Vx Vy Vm"
_OTHER_OUTPUT = re.compile(r"output(?!LDRBlended$)[LH]DR\w+")
_SETTINGS = ("enblendOptions", "verdandiOptions", "edgeFillMode", "outputRangeCompression")  # off if empty or 0


def notes_on(script: Script, mirrored: Sequence[View]) -> list[str]:
    panorama, images = script.panorama, script.images
    unknown = set(panorama.values) - set(_PANORAMA_KEYS.split())
    unknown |= {key for line in images for key in line.values} - set(_IMAGE_KEYS.split())
    settings = [
        name
        for name, value in script.settings.items()
        if (_OTHER_OUTPUT.fullmatch(name) and value == "true") or (name in _SETTINGS and value not in ("", "0"))
    ]
    photometry = [line.real(key, plain) != plain for line in images for key, plain in _NEUTRAL_PHOTOMETRY.items()]
    off = [str(k) for k, line in enumerate(images) if line.is_switched_off]
    remarks = {
        "exposure, white balance and vignetting are fitted anew, not taken from the project": (
            any(photometry) or panorama.real("E", 0)
        ),
        "high dynamic range output is not supported; the picture has the photos' own range": panorama.whole("R", 0),
        "stacks are not fused; each part of the picture comes from one photo": any("y" in i.links for i in images),
        "interpolation is cubic, on the stored values, whatever the m line asks for": any(
            line.whole("i", 0) or line.real("g", 1) != 1 for line in script.modes
        ),
        f"these settings have no effect: {', '.join(settings + sorted(unknown))}": settings or unknown,
        f"these images are switched off, and left out: {', '.join(off)}": off,
        f"as in Hugin, the mirroring in the EXIF of {', '.join(view.name for view in mirrored)} is ignored": mirrored,
    }
    return [f"{panorama.project}: {remark}." for remark, applies in remarks.items() if applies]
