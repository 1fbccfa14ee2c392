"""The models that one round's updates can be mixed into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from fedmerit.aggregator import fuse, fuse_by
from fedmerit.aggregator.lengths import is_parameter, squared_lengths
from fedmerit.documents.learning import Fusion
from fedmerit.documents.report import WEIGHT_ONE
from fedmerit.documents.tensors import Tensors
from fedmerit.evaluator.novelty import split_off_public
from fedmerit.evaluator.rule import Mix
from fedmerit.evaluator.shapley import members_of


@dataclass(frozen=True)
class Mixer:
    base: Tensors
    updates: dict[int, Tensors]
    """By position among the scored trainers. A checker may lack some."""
    clips: Sequence[int]
    scales: Sequence[int]
    fusion: Fusion
    public: Sequence[Tensors] | None
    """Earlier models and updates, or None if any is lacking."""

    def can_build(self, mix: Mix) -> bool:
        if mix.game == "novel":
            return self.public is not None and len(self.updates) == len(self.clips)
        return all(trainer in self.updates for trainer in members_of(mix.coalition))

    def model(self, mix: Mix) -> Tensors:
        if mix.game == "novel":
            start, ends = self._novel
            weights = mix.weights([WEIGHT_ONE] * len(ends))
            return self._all_statistics | fuse(start, zip(weights, ends, strict=True))
        if mix.game == "plain":
            return self._statistics(mix) | fuse(self._parameters, self._weighted(mix, self.scales))
        if mix.game == "fused":
            return fuse_by(self.fusion, self.base, self._weighted(mix, self.clips))
        return fuse(self.base, self._weighted(mix, self.clips))

    def suspects(self, mix: Mix, is_faulty: Callable[[Tensors], bool]) -> list[int]:
        """Who made a model faulty: those whose update is so by itself, or else the longest."""
        trainers = list(self.updates) if mix.game == "novel" else members_of(mix.coalition)
        whole = mix if mix.game == "fused" else Mix("average", 0)
        models = ((one, self.model(whole._replace(coalition=1 << one))) for one in trainers)
        alone = [one for one, model in models if is_faulty(model)]
        if alone or not trainers:
            return alone
        return [max(trainers, key=lambda one: sum(squared_lengths(self.base, self.updates[one])))]

    def _weighted(self, mix: Mix, factors: Sequence[int]) -> list[tuple[int, Tensors]]:
        weights = mix.weights(factors)
        return [(weights[one], self.updates[one]) for one in members_of(mix.coalition)]

    def _statistics(self, mix: Mix) -> Tensors:
        """They are never scaled up, which could make a variance negative."""
        rest = {name: tensor for name, tensor in self.base.items() if name not in self._parameters}
        return fuse(rest, self._weighted(mix, self.clips)) if rest else {}

    @cached_property
    def _parameters(self) -> Tensors:
        return {name: tensor for name, tensor in self.base.items() if is_parameter(name, tensor)}

    @cached_property
    def _all_statistics(self) -> Tensors:
        """They take no labels to learn, so the novel game counts them as public."""
        return self._statistics(Mix("plain", 2 ** len(self.clips) - 1))

    @cached_property
    def _novel(self) -> tuple[Tensors, list[Tensors]]:
        assert self.public is not None
        return split_off_public(self.base, self.public, list(self.updates.values()), self.scales)
