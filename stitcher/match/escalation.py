"""Tries harder where photos stay apart."""

from collections.abc import Callable, Iterable, Sequence

from stitcher.model.alignment import Key

Attempt = Callable[[Sequence[Key]], None]  # tries some pairs, and records those that overlap
Candidates = Callable[[set[int]], Iterable[Key]]  # pairs worth trying, given the photos whose group has just grown


def escalate(groups: Callable[[], list[list[int]]], *steps: tuple[Attempt, Candidates]) -> None:
    """Takes the steps in turn. Each join brings new candidates, so this goes on while groups merge."""
    tried: dict[Attempt, set[Key]] = {attempt: set() for attempt, _ in steps}
    settled: set[tuple[int, ...]] = set()
    while grown := set(map(tuple, groups())) - settled:
        settled |= grown
        photos = set().union(*grown)
        for attempt, candidates in steps:
            fresh = sorted(set(candidates(photos)) - tried[attempt])
            tried[attempt].update(fresh)
            attempt(fresh)
