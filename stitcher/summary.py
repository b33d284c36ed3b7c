"""What a result means for the user: the lines to print, and the exit status."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

_DONE, _FAILED, _INCOMPLETE = 0, 1, 3  # exit statuses; 2 is click's, for wrong usage


@dataclass(frozen=True)
class Summary:
    result: dict[str, Any]
    is_batch: bool
    max_error: float | None

    @property
    def status(self) -> int:
        if self.result["failed"]:
            return _FAILED
        is_partial = self.result["left_out"] and not self.is_batch
        return _INCOMPLETE if is_partial or any(self._doubts()) or any(self._excesses()) else _DONE

    def problems(self) -> list[str]:
        """Printed even with --quiet. What all folders of a batch share, such as a template's fault, is said once."""
        return list(dict.fromkeys(self._problems()))

    def account(self, verbose: bool) -> Iterator[str]:
        yield from (_left_out(each) for each in self.result["left_out"] if not self._is_problem(each))
        for panorama in self.result["panoramas"]:
            if panorama["state"] == "planned":
                yield f"Would write {panorama['output']} from {', '.join(panorama['photos'])}."
            elif panorama["state"] == "written":
                yield from _written(panorama, verbose)
            elif verbose:
                yield f"{panorama['output']} is up to date."
        if self.is_batch and (self.result["panoramas"] or self.result["left_out"]):  # or the errors say it all
            states = Counter(panorama["state"] for panorama in self.result["panoramas"])
            states["failed"] = len(self.result["failed"])
            counts = ", ".join(f"{count} {state}" for state, count in states.items() if count) or "none found"
            yield f"Panoramas: {counts}. Photos left out: {len(self.result['left_out'])}."

    def _problems(self) -> Iterator[str]:
        yield from (f"Error: {failure['reason']}" for failure in self.result["failed"])
        yield from (_left_out(each) for each in self.result["left_out"] if self._is_problem(each))
        yield from (f"Note: {note}" for panorama in self.result["panoramas"] for note in panorama.get("notes", ()))
        yield from self._doubts()
        yield from self._excesses()

    def _doubts(self) -> Iterator[str]:
        for panorama in self.result["panoramas"]:
            yield from (f"Check {panorama['output']}: {doubt}" for doubt in panorama.get("doubts", ()))

    def _is_problem(self, omission: dict[str, Any]) -> bool:
        """Strays are normal in a batch."""
        return omission["unreadable"] or not self.is_batch

    def _excesses(self) -> Iterator[str]:
        """A gate that has nothing to measure stays shut."""
        for panorama in self.result["panoramas"]:
            if self.max_error is None or panorama["state"] == "planned":
                continue
            if (error := panorama["error_px"]) is None:
                yield f"Error: {panorama['output']} has no matched points to hold against --max-error."
            elif error > self.max_error:
                yield f"Error: {panorama['output']} is aligned to {error} px, over --max-error {self.max_error:g}."


def _left_out(omission: dict[str, Any]) -> str:
    return f"Left out: {omission['photo']} {omission['reason']}."


def _written(panorama: dict[str, Any], verbose: bool) -> Iterator[str]:
    if verbose:
        for pair in panorama["pairs"]:
            yield "{a} and {b}: {inliers} of {matches} matches, error {error_px} px".format_map(pair)
            if pair["dispute"]:
                yield "Note: the two fits of {a} and {b} disagreed: {dispute}.".format_map(pair)
        yield ", ".join(f"{stage} {seconds} s" for stage, seconds in panorama["seconds"].items())
    if count := sum(camera.get("placed_by") == "position" for camera in panorama["cameras"]):
        yield f"Placed by position alone, with nothing matched: {count} of {len(panorama['cameras'])}."
    summary = "Wrote {output}: {width} × {height}, {projection}, from {count} {what}{how}."
    how = ", as an exact mosaic: whole-pixel shifts, and no gain or blend" if panorama.get("exact") else ""
    photos, cameras = len(panorama["photos"]), len(panorama["cameras"])
    what = "frames" if photos == 1 < cameras else "photos"
    yield summary.format(count=max(photos, cameras), what=what, how=how, **panorama)
    if geo := panorama.get("geo"):
        yield (
            "A map in EPSG:{epsg}, at {pixel_m:.3g} m a pixel. The cameras lie {residual_m:.2f} m from their GPS, at "
            "the median.\nThere is no terrain model: the ground is taken to be flat, so hills and roofs are displaced."
        ).format_map(geo)
