"""Chooses how rich a model should be."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Model = TypeVar("Model")


def simplest_enough(models: Sequence[Model], held_out_error: Callable[[Model], float], must_gain: float) -> Model:
    """Of models from plain to rich. A richer one wins only if it brings the error below the share `must_gain`."""
    best, least = models[0], held_out_error(models[0])
    for model in models[1:]:
        if (error := held_out_error(model)) < must_gain * least:
            best, least = model, error
    return best
