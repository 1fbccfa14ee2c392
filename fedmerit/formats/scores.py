"""What the reports of all games share: their unit, files left out, and how values were sampled."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from fedmerit.errors import MalformedError, TooLargeError, UnavailableError
from fedmerit.formats.base import Record, excerpt
from fedmerit.formats.learning import Estimator
from fedmerit.formats.terms import MAX_TRAINERS

SCORE_ONE = 10**9
"""Scores, utilities, losses and accuracies are integers in this unit."""
MAX_REASON_LENGTH = 300

Fixed = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class LeftOut(Record):
    """Why an update was not scored. Judges compare the kind; the reason is for people."""

    kind: Literal["unavailable", "too_large", "malformed", "dropped", "not_finite"]
    reason: str

    @field_validator("reason", mode="before")
    @classmethod
    def _cut_short(cls, reason: object) -> object:
        """Return the reason, cut short.

        It may quote a member's file. A long one is never refused, as any version may sign it.
        """
        return excerpt(reason, MAX_REASON_LENGTH) if isinstance(reason, str) else reason

    @classmethod
    def because_of(cls, error: UnavailableError | MalformedError) -> Self:
        if isinstance(error, UnavailableError):
            return cls(kind="unavailable", reason=str(error))
        is_too_large = isinstance(error, TooLargeError)
        return cls(kind="too_large" if is_too_large else "malformed", reason=str(error))


NOT_FINITE = LeftOut(kind="not_finite", reason="it makes the model's outputs overflow")


class Sampled(Record):
    """How Shapley values were estimated. Under `merit`, those of the plain game."""

    estimator: Estimator
    samples: int = Field(ge=1)
    """Orders for "tmc", or else pairs of coalitions."""
    values: tuple[int, ...] = Field(max_length=MAX_TRAINERS)
    """For each entry that is not left out, before the rule scales it."""
    standard_errors: tuple[int, ...] | None = Field(max_length=MAX_TRAINERS)
    """None for the ends, and with fewer than four orders."""


Method = Literal["exact"] | Sampled
