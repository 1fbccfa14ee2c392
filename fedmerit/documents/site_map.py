"""`site.toml`: how one member's file differs from what the task expects."""

from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from fedmerit.documents.base import Document, Record
from fedmerit.documents.member import MAX_MAP_STEP_LENGTH, MAX_MAP_STEPS
from fedmerit.documents.schema import in_brief, in_quotes, name_key, refuse_repeats, value_key
from fedmerit.documents.task_file import read_toml, validated

_Text = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if isinstance(value, int | Decimal) else value),
    Field(max_length=1000),
]
_Name = Annotated[_Text, Field(min_length=1)]


class Conversion(Record):
    """A number becomes value * times + plus."""

    times: float = 1.0
    plus: float = 0.0

    @model_validator(mode="before")
    @classmethod
    def _has_its_form(cls, fields: object) -> object:
        if not isinstance(fields, dict) or not fields.keys() <= cls.model_fields.keys():
            raise ValueError("write a unit like {times = 1.8, plus = 32}")
        return fields


class SiteMap(Document):
    sheet: _Name | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["day-first", "month-first"] | None = None
    rename: dict[_Name, _Name] = Field(default_factory=dict)
    """From the file's name for a column to the task's. The keys below are the task's names."""
    values: dict[_Name, dict[_Text, _Text]] = Field(default_factory=dict)
    units: dict[_Name, Conversion] = Field(default_factory=dict)

    @classmethod
    def read(cls, path: Path | None) -> Self:
        """With no path, the map that changes nothing."""
        if path is None:
            return cls()
        fields = read_toml(path, "map file", "A map has [rename], [values] or [units].")
        return validated(cls, fields, f"{path}: ")

    @property
    def steps(self) -> tuple[str, ...]:
        """What the member claims to have done before the spec's steps, a sentence a step."""
        steps = [f"Read the sheet {in_quotes(self.sheet)}."] if self.sheet else []
        if self.decimal:
            steps.append(f"Read {in_quotes(self.decimal)} as the decimal mark.")
        if self.dates:
            steps.append(f"Read dates {self.dates}.")
        for own, name in sorted(self.rename.items()):
            steps.append(f"Column {in_quotes(name)}: take it from {in_quotes(own)}.")
        for name, values in sorted(self.values.items()):
            old, new = tuple(sorted(values)), tuple(values[key] for key in sorted(values))
            steps.append(f"Column {in_quotes(name)}: replace {in_brief(old)} by {in_brief(new)}.")
        for name, unit in sorted(self.units.items()):
            steps.append(f"Column {in_quotes(name)}: multiply by {unit.times}, add {unit.plus}.")
        return tuple(step[:MAX_MAP_STEP_LENGTH] for step in steps)

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        for names in (self.rename, self.rename.values(), self.values, self.units):
            refuse_repeats((name_key(name), name) for name in names)
        for values in self.values.values():
            refuse_repeats((value_key(value), value) for value in values)
        if (count := len(self.steps)) > MAX_MAP_STEPS:
            raise ValueError(f"the map has {count:,} entries, and the limit is {MAX_MAP_STEPS:,}")
        return self


NO_MAP = SiteMap()


def map_line(section: str, pairs: dict[str, str], column: str | None = None) -> str:
    """A line that works at the top of a map file, for a message to show."""
    key = f"{section}.{in_quotes(column)}" if column else section
    entries = ", ".join(f"{in_quotes(old)} = {in_quotes(new)}" for old, new in pairs.items())
    return f"{key} = {{{entries}}}"


def setting_line(key: str, value: str) -> str:
    return f"{key} = {in_quotes(value)}"
