"""The file that `rules export` writes and `rules import` reads. It holds no query ids to trust."""

from typing import Literal, Self

from pydantic import Field, model_validator

from pgservo.readers.yaml_file import Document, Version1

MAX_RULES = 10_000


class Specimen(Document):
    """The statement with made-up constants, which has the same id as the application's."""

    sql: str
    types: tuple[str, ...] = ()
    """Of its bind parameters."""


class ExportedRule(Document):
    name: str = Field(min_length=1)
    state: Literal["kept", "pinned"]
    statement: str = Field(min_length=1)
    """With `$n` for every value."""
    specimen: Specimen | None = None
    settings: dict[str, str] = Field(default_factory=dict)
    execute_settings: dict[str, str] = Field(default_factory=dict)
    relations: tuple[str, ...] | None = None
    reason: str = ""

    @model_validator(mode="after")
    def _sets_something(self) -> Self:
        if not self.settings and not self.execute_settings:
            raise ValueError("a rule needs settings or execute_settings")
        return self


class RulesFile(Document):
    version: Version1
    rules: tuple[ExportedRule, ...] = Field(max_length=MAX_RULES)
