"""This module holds a metric's settings, and says which earlier recipes it can repeat or replaces unasked."""

from functools import cached_property

from pydantic import Field, JsonValue

from heat_rollups.config.fields import Model
from heat_rollups.config.measurements import Validity
from heat_rollups.config.metrics import Where
from heat_rollups.pipeline.engine.recipes import Abridged, Recipe, Recipes
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note


class MetricSettings(Model):
    kind: str
    version: int
    source: str
    per: str
    columns: tuple[str, ...]
    options: dict[str, JsonValue] = Field(default_factory=dict)
    validity: dict[str, Validity] = Field(default_factory=dict)
    where: Where = Field(default_factory=dict)
    keys: tuple[str, ...] | None = None
    code: str = ""  # the hash of a Python metric's code


class Picks(Note):
    """This note lists recipes that differ only in the meters picked, under the metric's name and the rest's hash."""

    kind = "picks"
    recipes: tuple[str, ...] = ()


class FirstCode(Note):
    """This note keeps a metric's first known code, which stands in for the code that formats 1 and 2 did not record."""

    kind = "first_code"
    code: str


class MetricRecipes(Recipes):
    settings: MetricSettings

    def __init__(self, project: Project, name: str, settings: MetricSettings, rules: int) -> None:
        super().__init__(project, settings, rules)
        self._name = name

    def adopted(self) -> list[str]:
        """Return the earlier recipes that only picked other meters: a change to devices.csv is just new data."""
        if not self.settings.where:
            return []
        address = self._picks_address(self.settings)
        found = filter(None, (self.project.store.get(Picks, self._name, each) for each in (address, Abridged.kind)))
        others = {digest for picks in found for digest in picks.recipes}.difference(self.current())
        others = {digest for digest in others if self._picks_address(self.settings_of(digest)) == address}
        return sorted(filter(self.can_repeat, others))

    def can_repeat(self, digest: str) -> bool:
        if not super().can_repeat(digest):
            return False
        earlier, today = self.settings_of(digest), self.settings
        function = {"kind", "version", "source", "per", "code"}
        same_options = earlier.kind != "python" or earlier.options.keys() == today.options.keys()
        return same_options and earlier.model_dump(include=function) == today.model_dump(include=function)

    def settings_of(self, digest: str) -> MetricSettings:
        settings: MetricSettings = super().settings_of(digest)
        unrecorded = settings.kind == "python" and not settings.code
        return settings.model_copy(update={"code": self._first_code}) if unrecorded else settings

    def keep_pick(self, edit: Edit, digest: str) -> None:
        if (settings := self.settings_of(digest)).where:
            address = self._name, self._picks_address(settings)
            if digest not in (picks := edit.get(Picks, *address) or Picks()).recipes:
                edit.keep(Picks(recipes=(*picks.recipes, digest)), *address)

    def keep_first_code(self) -> None:
        store = self.project.store
        if self.settings.code and not store.read_only and store.get(FirstCode, self._name) is None:
            store.keep(FirstCode(code=self.settings.code), self._name)

    @cached_property
    def _first_code(self) -> str:
        first = self.project.store.get(FirstCode, self._name) if self.settings.code else None
        return first.code if first else self.settings.code

    def _picks_address(self, settings: MetricSettings) -> str:
        return Recipe.of(_without_keys(settings), self.rules).hash()


def _without_keys(settings: MetricSettings) -> MetricSettings:
    return settings.model_copy(update={"keys": None})
