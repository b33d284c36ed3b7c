"""Stitches one group of photos, from the previews and the view graph that grouping stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stitcher.api.cache import ImageCache
from stitcher.api.fisheye import matched
from stitcher.api.job import Outputs, check_outputs, deliver, side_inputs
from stitcher.api.panorama import Panorama
from stitcher.api.pipeline import Survey, assemble, follow_template
from stitcher.api.results import Entry, empty_result, failure, omission
from stitcher.batch.grouping import Group
from stitcher.batch.manifest import Manifest
from stitcher.batch.store import DiskStore
from stitcher.match.matcher import Matcher
from stitcher.model.graph import ViewGraph
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime import lazy
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers

if TYPE_CHECKING:
    from stitcher.report import pages, pictures
else:
    pages, pictures = lazy.module("stitcher.report.pages"), lazy.module("stitcher.report.pictures")


@dataclass(frozen=True)
class StitchingJob:
    group: Group
    name: str
    store: DiskStore
    manifest: Manifest
    options: Options
    outputs: Outputs  # of the picture, only the suffix counts; the report is the index

    @property
    def photos(self) -> Sequence[View]:
        return self.group.photos

    def __call__(self, workers: Workers) -> Entry:
        """A result whose outputs and reports are names within the output folder."""
        result = empty_result()
        written: list[Path] = []
        ranked = sorted(self.photos, key=lambda photo: photo.id)
        survey = None if self.options.template else self._survey(ranked, workers, self.store.get("graph", ranked[0].id))
        while True:
            name = f"{self.name}+{len(result['panoramas'])}" if result["panoramas"] else self.name
            outputs = self._outputs(name)
            check_outputs(outputs, [*(str(photo.path) for photo in self.photos), *side_inputs(self.options)])
            panorama = self._stitch(survey, workers, outputs, result)
            if panorama is None:
                return result
            written += filter(None, (outputs.picture, outputs.report))
            # Cameras may show that a link was false, and so that the group is two panoramas after all.
            omitted = {each.photo.index for each in panorama.omitted}
            rest = [photo for photo in ranked if photo.inputs[0].index in omitted]
            if len(rest) < 2 or not (survey := self._survey(rest, workers)).graph.links:
                break
        result["left_out"] = [omission(each.photo.name, each.reason) for each in panorama.left_out]
        self.manifest.finish(self.name, self.photos, written, {"result": result})
        return result

    def _stitch(self, survey: Survey | None, workers: Workers, outputs: Outputs, result: Entry) -> Panorama | None:
        """Adds the panorama, or its failure, to the result."""
        own, panorama, surveys = empty_result(), None, [survey]
        try:
            panorama = (
                assemble(survey, self.options, workers, surveys.append)
                if survey
                else follow_template(self.photos, replace(self.options, jobs=workers.jobs))
            )
            own["panoramas"].append(deliver(panorama, outputs) | {"output": outputs.picture.name})
        except StitchError as error:
            own["failed"].append(failure((photo.name for photo in self.photos), error))
        if outputs.report:
            pages.write_page(outputs.report, own, panorama, surveys[-1], index=self.outputs.report)
            for entry in own["panoramas"] + own["failed"]:
                entry["report"] = outputs.report.name
            if panorama and not own["failed"]:
                own["panoramas"][0]["thumbnail"] = pictures.thumbnail(panorama)
        result["panoramas"] += own["panoramas"]
        result["failed"] += own["failed"]
        return None if own["failed"] else panorama

    def _outputs(self, name: str) -> Outputs:
        folder = self.manifest.output
        report = folder / f"{name}.html" if self.outputs.report else None
        return replace(self.outputs, picture=folder / (name + self.outputs.picture.suffix), report=report)

    def _survey(self, photos: Sequence[View], workers: Workers, graph: ViewGraph | None = None) -> Survey:
        cache, stopwatch = ImageCache(photos, self.options.max_megapixels), Stopwatch()
        stopwatch.seconds.update(self.group.seconds)
        for photo in photos:  # a stored preview is in the photo's own format, which may not be the job's
            if self.store.get("format", photo.id) == cache.format:
                cache.adopt(self.store.get("preview", photo.id))
        matcher = Matcher(cache.previews, self.store.mapping("features", cache.photos), self.options, workers)
        return Survey(cache, matcher, graph or matched(cache.photos, matcher, cache.previews, self.options), stopwatch)
