"""The models that one round's updates can be mixed into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fedmerit.aggregator import fuse, fuse_by
from fedmerit.aggregator.lengths import squared_lengths
from fedmerit.documents.learning import Fusion
from fedmerit.documents.tensors import Tensors
from fedmerit.evaluator.rule import Mix
from fedmerit.evaluator.shapley import members_of


@dataclass(frozen=True)
class Mixer:
    base: Tensors
    updates: dict[int, Tensors]
    """By position among the scored trainers. A checker may lack some."""
    clips: Sequence[int]
    fusion: Fusion

    def can_build(self, mix: Mix) -> bool:
        return all(trainer in self.updates for trainer in members_of(mix.coalition))

    def model(self, mix: Mix) -> Tensors:
        weights = mix.weights(self.clips)
        weighted = [(weights[one], self.updates[one]) for one in members_of(mix.coalition)]
        if mix.game == "fused":
            return fuse_by(self.fusion, self.base, weighted)
        return fuse(self.base, weighted)

    def suspects(self, mix: Mix, is_faulty: Callable[[Tensors], bool]) -> list[int]:
        """Who made a model faulty: those whose update is so by itself, or else the longest."""
        trainers = members_of(mix.coalition)
        whole = Mix("average", 0) if mix.game == "plain" else mix
        models = ((one, self.model(whole._replace(coalition=1 << one))) for one in trainers)
        alone = [one for one, model in models if is_faulty(model)]
        if alone or not trainers:
            return alone
        return [max(trainers, key=lambda one: sum(squared_lengths(self.base, self.updates[one])))]
