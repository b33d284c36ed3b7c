"""Stitches one group of photos, from the previews and pairs that grouping left on the shelf."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stitcher.api.cache import ImageCache
from stitcher.api.job import Outputs, check_outputs, deliver, side_inputs
from stitcher.api.panorama import Panorama
from stitcher.api.pipeline import Survey, assemble, follow_template
from stitcher.api.results import Entry, empty_result, failure, omission
from stitcher.batch.grouping import Group
from stitcher.batch.manifest import Manifest
from stitcher.match.matcher import Matcher
from stitcher.match.store import DiskStore
from stitcher.model.alignment import Preview
from stitcher.model.options import Options
from stitcher.model.view import View
from stitcher.runtime.errors import StitchError
from stitcher.runtime.progress import Stopwatch
from stitcher.runtime.workers import Workers


@dataclass(frozen=True)
class StitchingJob:
    group: Group
    name: str
    store: DiskStore
    manifest: Manifest
    options: Options
    outputs: Outputs  # of which the picture's suffix and whether there is a report count, not their names

    @property
    def photos(self) -> Sequence[View]:
        return self.group.photos

    def __call__(self, workers: Workers) -> Entry:
        """A result whose outputs and reports are names within the output folder."""
        result = empty_result()
        written: list[Path] = []
        survey = None if self.options.template else self._survey(workers)
        while True:
            name = f"{self.name}+{len(result['panoramas'])}" if result["panoramas"] else self.name
            outputs = self._outputs(name)
            check_outputs(outputs, [*(str(photo.path) for photo in self.photos), *side_inputs(self.options)])
            panorama = self._stitch(survey, workers, outputs, result)
            if panorama is None:
                return result
            written += filter(None, (outputs.picture, outputs.report))
            # Cameras may show that a link was false, and so that the group is two panoramas after all.
            if not (survey and panorama.left_out and (survey := _without(survey, panorama)).matcher.links):
                break
        result["left_out"] = [omission(each.photo.name, each.reason) for each in panorama.left_out]
        self.manifest.finish(self.name, self.photos, written, {"result": result})
        return result

    def _stitch(self, survey: Survey | None, workers: Workers, outputs: Outputs, result: Entry) -> Panorama | None:
        """Adds the panorama, or its failure, to the result."""
        own, panorama = empty_result(), None
        try:
            panorama = (
                assemble(survey) if survey else follow_template(self.photos, replace(self.options, jobs=workers.jobs))
            )
            own["panoramas"].append(deliver(panorama, outputs) | {"output": outputs.picture.name})
        except StitchError as error:
            own["failed"].append(failure((photo.name for photo in self.photos), error))
        if outputs.report:
            from stitcher.report.pages import write_page
            from stitcher.report.pictures import thumbnail

            write_page(outputs.report, own, panorama, survey)
            for entry in own["panoramas"] + own["failed"]:
                entry["report"] = outputs.report.name
            if panorama and not own["failed"]:
                own["panoramas"][0]["thumbnail"] = thumbnail(panorama)
        result["panoramas"] += own["panoramas"]
        result["failed"] += own["failed"]
        return None if own["failed"] else panorama

    def _outputs(self, name: str) -> Outputs:
        folder = self.manifest.output
        report = folder / f"{name}.html" if self.outputs.report else None
        return replace(self.outputs, picture=folder / (name + self.outputs.picture.suffix), report=report)

    def _survey(self, workers: Workers) -> Survey:
        cache, stopwatch = ImageCache(self.photos, self.options.max_megapixels, keep=False), Stopwatch()
        stopwatch.seconds.update(self.group.seconds)

        def preview(photo: View) -> Preview:
            """It was read as the photo is stored, which will not do among others in colour or another profile."""
            if self.store.get("format", photo.id) != cache.format:
                return cache.preview(photo)
            shelved: Preview = self.store.get("preview", photo.id)
            return shelved

        matcher = Matcher(
            dict(zip(cache.photos, workers.map(preview, self.photos), strict=True)), self.options, workers
        )
        matcher.add(self.store.get("pair", key) for key in self.group.pairs)
        return Survey(cache, matcher, stopwatch)


def _without(survey: Survey, panorama: Panorama) -> Survey:
    previews = {each.photo.id: survey.matcher.previews[each.photo.id] for each in panorama.omitted}
    matcher = Matcher(previews, survey.matcher.options, survey.matcher.workers)
    matcher.add(pair for pair in survey.matcher.pairs.values() if pair.a in previews and pair.b in previews)
    return Survey(ImageCache([each.photo for each in panorama.omitted], keep=False), matcher, Stopwatch())
