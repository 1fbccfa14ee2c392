"""The models that one round's updates can be mixed into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedmerit.aggregator import fuse
from fedmerit.documents.tensors import Tensors
from fedmerit.evaluator.clipping import squared_lengths
from fedmerit.evaluator.rule import Mix
from fedmerit.evaluator.shapley import members_of


@dataclass(frozen=True)
class Mixer:
    base: Tensors
    updates: dict[int, Tensors]
    """By position among the scored trainers. A checker may lack some."""
    clips: Sequence[int]

    def can_build(self, mix: Mix) -> bool:
        return all(trainer in self.updates for trainer in members_of(mix.coalition))

    def model(self, mix: Mix) -> Tensors:
        weights = mix.weights(self.clips)
        trainers = members_of(mix.coalition)
        return fuse(self.base, ((weights[trainer], self.updates[trainer]) for trainer in trainers))

    def suspects(self, mix: Mix, is_faulty: Callable[[Tensors], bool]) -> list[int]:
        """Who made a model faulty: those whose update is so by itself, or else the longest."""
        trainers = members_of(mix.coalition)
        alone = [one for one in trainers if is_faulty(self.model(Mix("average", 1 << one)))]
        if alone or not trainers:
            return alone
        return [max(trainers, key=lambda one: sum(squared_lengths(self.base, self.updates[one])))]
