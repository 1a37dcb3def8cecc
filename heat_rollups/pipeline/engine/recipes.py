"""A recipe is all that decides a partition's rows apart from its inputs: every setting, and the version of the rules.

Each partition holds the hash of its recipe, and the store keeps the recipes, so a repair can repeat earlier settings.
Earlier rules cannot be repeated, since their code is gone.
"""

import json
from functools import cached_property
from typing import Any, Self

from pydantic import ValidationError
from xxhash import xxh3_64_hexdigest

from heat_rollups.config.fields import Model
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import Stale, partitions
from heat_rollups.store.notes import Note
from heat_rollups.store.view import Condition

FIRST_RULES = 1  # those of formats 1 and 2, which recorded no version
_NOT_COMPUTED = ""  # what a partition of readings has for a hash


class Recipe(Note):
    """A recipe holds a step's settings and the version of its rules, and is kept under its hash."""

    kind = "settings"
    rules: int
    settings: dict[str, Any]

    @classmethod
    def of(cls, settings: Model, rules: int) -> Self:
        return cls(rules=rules, settings=json.loads(settings.model_dump_json()))

    def hash(self) -> str:
        return xxh3_64_hexdigest(self.encode().encode())


class Abridged(Note):
    """This note lists the old recipes that recorded no defaults. Changing such a default needs a new rules version."""

    kind = "abridged"
    recipes: tuple[str, ...] = ()


class Recipes:
    """This class holds a step's recipe of today, and compares earlier ones with it. A `digest` is a recipe's hash."""

    def __init__(self, project: Project, settings: Model, rules: int) -> None:
        self.project, self.settings, self.rules = project, settings, rules
        self._recipe = Recipe.of(settings, rules)
        self.today = self._recipe.hash()
        self._known = {self.today: self._recipe}

    def current(self) -> list[str]:
        """Return the digests that stand for today's recipe."""
        return [self.today, _NOT_COMPUTED, *self._abridged]

    @cached_property
    def is_older(self) -> Condition:
        """This condition picks the partitions of other recipes. It is cached so that its queries are built once."""
        return partitions.c.settings.not_in(self.current())

    def adopted(self) -> list[str]:
        """Return the digests whose partitions are brought to today's recipe without waiting for a backfill."""
        return []

    def can_repeat(self, digest: str) -> bool:
        """Return whether a repair can compute as this recipe did. If not, the repair waits for a backfill."""
        return self._find(digest).rules == self.rules

    def is_first(self, digest: str) -> bool:
        """Return whether this recipe has the first version of the rules."""
        return self._find(digest).rules == FIRST_RULES

    def settings_of(self, digest: str) -> Any:
        if digest == self.today:
            return self.settings
        return type(self.settings).model_validate(self._find(digest).settings)

    def same_settings(self, one: str, other: str) -> bool:
        try:
            return self.settings_of(one).model_dump_json() == self.settings_of(other).model_dump_json()
        except ValidationError:  # earlier rules may have had settings that today's do not know
            return False

    def difference(self, one: str, other: str) -> Stale | None:
        """Return whether two recipes differ in their rules or only in their settings, or None if they agree."""
        if one == other:
            return None
        if self._find(one).rules != self._find(other).rules:
            return Stale.RULES
        return None if self.same_settings(one, other) else Stale.SETTINGS

    def keep_todays(self, edit: Edit) -> None:
        # Read outside the edit, so that two writers that keep the same recipe do not conflict.
        if self.project.store.get(Recipe, self.today) is None:
            edit.keep(self._recipe, self.today)

    @cached_property
    def _abridged(self) -> list[str]:
        """Return the digests of the recipes that recorded no defaults, but mean the same as today's."""
        found = (self.project.store.get(Abridged) if self.rules == FIRST_RULES else None) or Abridged()
        return [digest for digest in found.recipes if self.same_settings(digest, self.today)]

    def _find(self, digest: str) -> Recipe:
        if digest not in self._known:
            recipe = self.project.store.get(Recipe, digest)
            assert recipe is not None, "a recipe is committed with its first partition"
            self._known[digest] = recipe
        return self._known[digest]
