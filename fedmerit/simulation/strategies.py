"""Built-in ways to game the pay, by the names that `--behave` takes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedmerit.documents.tensors import Tensors
from fedmerit.models.registry import parameter_names
from fedmerit.simulation.corruptions import flip_labels, randomise_labels, replicate
from fedmerit.simulation.members import Behaviour, Turn

_NOISE = 0.01
_SHARPENING = 1.1
_BOOST = 10
_ROUNDS_BEFORE_QUITTING = 3


def _moved(
    turn: Turn, step: Callable[[str], NDArray[Any]], start: Tensors | None = None
) -> Tensors:
    """The model plus a step in its parameters. Statistics and counters are those of `start`."""
    model = turn.model
    return (start or model) | {
        name: (model[name] + step(name)).astype(np.float32) for name in parameter_names(turn.plan)
    }


def _idle(turn: Turn) -> Tensors:
    return turn.model


def _noise(turn: Turn) -> Tensors:
    return _moved(turn, lambda name: turn.generator.normal(0, _NOISE, turn.model[name].shape))


def _replay(turn: Turn) -> Tensors:
    before = turn.history[-1] if turn.history else turn.model
    return _moved(turn, lambda name: turn.model[name] - before[name])


def _copy(turn: Turn) -> Tensors:
    """Takes the step that another member took in the round before."""
    others = [update for member, update in turn.last_updates.items() if member != turn.member]
    if not others:
        return turn.model
    return _moved(turn, lambda name: others[0][name] - turn.history[-1][name])


def _sharpen(turn: Turn) -> Tensors:
    def step(name: str) -> NDArray[Any]:
        return turn.model[name] * (_SHARPENING - 1 if name.startswith("output.") else 0)

    return _moved(turn, step)


def _flip(turn: Turn) -> Tensors:
    return turn.train(flip_labels(turn.rows, 1, len(turn.plan.data.classes), _own(turn)))


def _random_labels(share: float) -> Behaviour:
    return lambda turn: turn.train(
        randomise_labels(turn.rows, share, len(turn.plan.data.classes), _own(turn))
    )


def _own(turn: Turn) -> np.random.Generator:
    """The same in every round, as a file with wrong labels would be."""
    return np.random.default_rng([turn.plan.seed, 0, turn.member])


def _scale(turn: Turn) -> Tensors:
    honest = turn.train()
    return _moved(turn, lambda name: _BOOST * (honest[name] - turn.model[name]), honest)


def _repeat(turn: Turn) -> Tensors:
    return turn.train(replicate(turn.rows, 2, _own(turn)))


def _quit(turn: Turn) -> Tensors:
    return turn.train() if turn.number <= _ROUNDS_BEFORE_QUITTING else turn.model


STRATEGIES: dict[str, Behaviour] = {
    "honest": Turn.train,
    "idle": _idle,
    "noise": _noise,
    "replay": _replay,
    "copy": _copy,
    "sharpen": _sharpen,
    "flip": _flip,
    "random_labels": _random_labels(1),
    "noisy_labels": _random_labels(0.3),
    "scale": _scale,
    "repeat": _repeat,
    "quit": _quit,
    "validation": lambda turn: turn.train(turn.validation),
}
