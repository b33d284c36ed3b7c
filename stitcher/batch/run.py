"""The order of a batch: in rounds of a few folders, sort the photos, then stitch what is not up to date."""

import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from stitcher.api.job import Outputs, side_inputs
from stitcher.api.results import Entry, empty_result, failure, unreadable
from stitcher.api.spheres import shots_for_template
from stitcher.batch.folders import Folder, inputs_within
from stitcher.batch.grouping import Group, Sorting, SortingJob
from stitcher.batch.manifest import Manifest, digest, first_of
from stitcher.batch.runners import Runner
from stitcher.batch.stitching import StitchingJob
from stitcher.batch.store import DiskStore
from stitcher.io.header import open_photo
from stitcher.io.mask import masked, without_mask
from stitcher.io.positions import located
from stitcher.io.stacks import stacked
from stitcher.model.options import Options
from stitcher.model.view import View, inputs_of
from stitcher.runtime.errors import StitchError
from stitcher.runtime.workers import Workers

_PHOTOS_PER_ROUND = 500  # enough to keep many cores busy; each takes up to 2 MB of disk until its round ends


@dataclass
class _Progress:
    """Of one folder."""

    key: str
    photos: Sequence[View]
    store: DiskStore
    groups: list[Group] = field(default_factory=list)
    left_out: list[Entry] = field(default_factory=list)
    unsorted: Sequence[View] = ()


@dataclass
class Batch:
    options: Options
    outputs: Outputs
    manifest: Manifest
    scratch: Path  # holds the stores
    runner: Runner
    workers: Workers
    dry_run: bool
    result: Entry = field(default_factory=empty_result)
    _taken: set[str] = field(init=False)  # names, in lower case
    _inputs: Mapping[str, str] = field(init=False)  # see `inputs_within`
    _ticks: Iterator[int] = field(init=False)

    def run(self, folders: Sequence[Folder]) -> None:
        inputs = [*(name for folder in folders for name in folder.photos), *side_inputs(self.options)]
        self._inputs = inputs_within(self.manifest.output, inputs)
        suffix = self.outputs.picture.suffix
        self._taken = {name.removesuffix(suffix) for name in self._inputs if name.endswith(suffix)}
        steps = 2 * sum(len(folder.photos) for folder in folders)  # each photo is sorted, then stitched
        self._ticks = iter(self.workers.counted(range(steps), "Batch", steps))
        self._advance(1)  # shows the bar
        for some in _rounds(folders):
            with ExitStack() as stores:
                opened = [progress for folder in some if (progress := self._open(folder))]
                for progress in opened:
                    stores.callback(progress.store.clear)
                self._sort(opened)
                self._stitch(opened)
        self._advance(steps)

    def _open(self, folder: Folder) -> _Progress | None:
        """If the folder is as an earlier run found it, only the photos of unfinished panoramas are left unsorted."""
        photos = []
        try:
            if folder.fault:
                raise folder.fault
            for id, name in enumerate(folder.photos):
                try:
                    photos.append(open_photo(id, name))
                except StitchError as error:
                    self.result["left_out"].append(unreadable(name, error))
            photos = stacked(photos)
            # Following a template applies the mask.
            photos = (without_mask if self.options.template else masked)(photos, self.options.mask)
            photos = located(photos, self.options) if photos else photos
        except StitchError as error:
            self.result["failed"].append(failure(folder.photos, error))
            return None
        key = f"folder {digest(os.path.realpath(folder.name))}"
        progress, record = _Progress(key, photos, DiskStore(self.scratch / key)), self.manifest.read(key)
        if self.options.template:
            progress.groups = [*map(Group, shots_for_template(photos, self.options.template))] if photos else []
        elif record.get("fingerprint") != self.manifest.fingerprint(photos):
            progress.unsorted = photos
        else:
            by_name, progress.left_out = {photo.name: photo for photo in photos}, record["left_out"]
            for group in ([by_name[name] for name in names] for names in record["groups"]):
                if self.manifest.finished(self.manifest.name_for(group, self._taken), group):
                    progress.groups.append(Group(group))
                else:
                    progress.unsorted = sorted([*progress.unsorted, *group], key=lambda photo: photo.index)
        return progress

    def _sort(self, folders: Sequence[_Progress]) -> None:
        self._advance(sum(len(folder.photos) - len(folder.unsorted) for folder in folders))
        unsorted = [folder for folder in folders if folder.unsorted]
        for index, sorting in self.runner.run(
            [SortingJob(each.unsorted, each.store, self.options) for each in unsorted]
        ):
            folder = unsorted[index]
            self._advance(len(folder.unsorted))
            if not isinstance(sorting, Sorting):
                self.result["failed"].append(failure((photo.name for photo in folder.unsorted), sorting))
                continue
            folder.groups = sorted(folder.groups + sorting.groups, key=lambda group: first_of(group.photos).index)
            folder.left_out += sorting.left_out
            if not self.dry_run:
                groups = [[photo.name for photo in group.photos] for group in folder.groups]
                fingerprint = self.manifest.fingerprint(folder.photos)
                self.manifest.write(
                    folder.key, {"fingerprint": fingerprint, "groups": groups, "left_out": folder.left_out}
                )

    def _stitch(self, folders: Sequence[_Progress]) -> None:
        results: dict[str, Entry] = {}  # by name, in the order of the folders
        jobs = []
        for folder in folders:
            self.result["left_out"] += folder.left_out
            for group in folder.groups:
                name = self.manifest.name_for(group.photos, self._taken)
                self._taken.add(name.casefold())
                results[name] = empty_result()
                if record := self.manifest.finished(name, group.photos):
                    results[name] = record["result"]
                    for panorama in results[name]["panoramas"]:
                        panorama["state"] = "up to date"
                elif self.dry_run:
                    photos, output = (
                        [photo.name for photo in inputs_of(group.photos)],
                        name + self.outputs.picture.suffix,
                    )
                    results[name]["panoramas"].append({"output": output, "state": "planned", "photos": photos})
                else:
                    near = [input for entry, input in self._inputs.items() if entry.startswith(name.casefold())]
                    outputs = replace(self.outputs, protected=near)
                    jobs.append(StitchingJob(group, name, folder.store, self.manifest, self.options, outputs))
        self._advance(sum(len(folder.photos) for folder in folders) - sum(len(job.photos) for job in jobs))
        try:
            for index, outcome in self.runner.run(jobs):
                job = jobs[index]
                self._advance(len(job.photos))
                if isinstance(outcome, StitchError):
                    results[job.name]["failed"].append(failure((photo.name for photo in job.photos), outcome))
                else:
                    results[job.name] = outcome
        finally:  # what was written counts, even if the runner gives out
            for result in results.values():
                for part in ("panoramas", "left_out", "failed"):
                    self.result[part] += result[part]

    def _advance(self, steps: int) -> None:
        deque(islice(self._ticks, steps), maxlen=0)


def _rounds(folders: Sequence[Folder]) -> Iterator[list[Folder]]:
    some: list[Folder] = []
    for folder in folders:
        some.append(folder)
        if sum(len(each.photos) for each in some) >= _PHOTOS_PER_ROUND:
            yield some
            some = []
    yield some
