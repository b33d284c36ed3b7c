"""The lines of a project, and the values on them. Whatever is wrong with one is told with its line number."""

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from stitcher.geometry.box import Box
from stitcher.runtime.arrays import Floats
from stitcher.runtime.errors import StitchError

_LARGEST = 4_000_000  # of any number: twice the longest side of a canvas, which Hugin centres
_KINDS = "pmivck"  # panorama, mode, image, variables to optimise, control point, mask
_END = "*"
# A name and its value. That of T, the output's pixel type, is letters or nothing.
_WORD = re.compile(r'(T(?![a-z])|[A-Za-z]++(?=\S))(?:"([^"\0]*)"|([^\s"\0]*))(?:\s+|$)')


@dataclass(frozen=True)
class Line:
    project: str
    number: int
    values: dict[str, str] = field(default_factory=dict)
    remark: str = ""  # the `#-hugin` comment before it
    links: dict[str, int] = field(default_factory=dict)  # the image that each linked value came from

    @property
    def is_switched_off(self) -> bool:
        return "disabled" in self.remark.split()

    def error(self, cause: str, remedy: str = "Correct it, or save the project again from Hugin.") -> StitchError:
        return StitchError(f"{self.project}, line {self.number}: {cause}. {remedy}")

    def text(self, key: str) -> str:
        if key not in self.values:
            raise self.error(f"{key} is missing")
        return self.values[key]

    def real(self, key: str, default: float | None = None, low: float = -_LARGEST, high: float = _LARGEST) -> float:
        if default is not None and key not in self.values:
            return default
        return self._number(key, self.text(key), low, high)

    def whole(self, key: str, default: int | None = None, low: int = 0, high: int = _LARGEST) -> int:
        if not (value := float(self.real(key, default, low, high))).is_integer():
            raise self.error(f"{key} must be a whole number, not {value}")
        return int(value)

    def reals(self, key: str) -> Floats:
        return np.array([self._number(key, word) for word in self.text(key).replace(",", " ").split()])

    def box(self, key: str, default: Box) -> Box:
        """An empty one stands for the default, as in Hugin."""
        if key not in self.values:
            return default
        if len(sides := self.reals(key)) != 4:
            raise self.error(f"{key} must be four numbers: left, right, top and bottom")
        box = Box(*sides[[0, 2, 1, 3]].astype(int).tolist())
        if box.area and not (box & default).area:
            raise self.error(f"the crop {key} lies outside the picture")
        return box if box.area else default

    def _number(self, key: str, word: str, low: float = -_LARGEST, high: float = _LARGEST) -> float:
        try:
            value = float(word)
        except ValueError:
            raise self.error(f"{key[:20]} must be a number, not {word[:20]!r}") from None
        if not low <= value <= high:
            raise self.error(f"{key} must be from {low:,} to {high:,}, not {word[:20]}")
        return value


@dataclass(frozen=True)
class Script:
    panorama: Line
    images: list[Line]  # with linked values filled in
    points: list[Line]
    masks: list[Line]
    modes: list[Line]
    settings: dict[str, str]  # from the `#hugin_` comments


def parse(text: str, name: str) -> Script:
    lines: defaultdict[str, list[Line]] = defaultdict(list)
    settings, remark = {}, ""
    for number, row in enumerate(map(str.strip, text.split("\n")), 1):
        head, rest = [*row.split(maxsplit=1), "", ""][:2]
        if head == _END:
            break
        if head.startswith("#hugin_"):
            settings[head.removeprefix("#hugin_")] = rest
        elif head == "#-hugin":
            remark = rest
        elif head and not head.startswith("#"):
            line, remark = Line(name, number, remark=remark), ""
            if len(head) > 1 or head not in _KINDS:
                raise line.error("this is no line of a Hugin project")
            lines[head].append(replace(line, values=_values(rest, line)))
    if len(lines["p"]) > 1:
        raise lines["p"][1].error("there is a second p line")
    for kind in "pi":
        if not lines[kind]:
            raise Line(name, number).error(f"the project ends with no {kind} line")
    return Script(lines["p"][0], _linked(lines["i"]), lines["c"], lines["k"], lines["m"], settings)


def _values(words: str, line: Line) -> dict[str, str]:
    values, start = {}, 0
    while start < len(words):
        if not (word := _WORD.match(words, start)):
            raise line.error(f"{words[start:].split()[0][:20]!r} is not a name with a value")
        values[word[1]], start = word[2] or word[3] or "", word.end()
    return values


def _linked(images: list[Line]) -> list[Line]:
    """`v=0` means the v of image 0, which must come earlier."""
    done: list[Line] = []
    for line in images:
        values, links = dict(line.values), {}
        for key, value in line.values.items():
            if value.startswith("=") and key != "n":
                source = replace(line, values={key: value[1:]}).whole(key)
                if source >= len(done) or key not in done[source].values:
                    raise line.error(f"{key} is linked to image {source}, which gives no {key} before this line")
                values[key], links[key] = done[source].values[key], done[source].links.get(key, source)
        done.append(replace(line, values=values, links=links))
    return done
