"""This module takes a meter out of the project's text files of set-aside rows and of reasons for rejection."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from heat_rollups.connectors.files.columns import simplify
from heat_rollups.pipeline.graph import Pipeline
from heat_rollups.pipeline.intake.imports import Import, recorded_imports
from heat_rollups.pipeline.intake.problems import INBOX_FOLDER, REJECTED, reason_file
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import SET_ASIDE_FOLDER
from heat_rollups.pipeline.operate.erasure.mentions import Mentions
from heat_rollups.store.erasing import Subject
from heat_rollups.store.replacing import replacing

_TEXT = {"encoding": "utf-8", "errors": "surrogateescape"}

Rows = list[list[str]]


class Rewrite(NamedTuple):
    path: Path
    text: str | None  # None deletes the file
    name: str

    def apply(self) -> None:
        if self.text is None:
            self.path.unlink(missing_ok=True)
            return
        with replacing(self.path) as file:
            file.write(self.text.encode(**_TEXT))
        self.path.rename(self.path.with_name(self.name))


def rewrites(project: Pipeline, subject: Subject, mentions: Mentions) -> Iterator[Rewrite]:
    """Yield each text file's change. The meter's set-aside rows of any day go, since their times may be unreadable."""
    imports = [each.entry for each in recorded_imports(project.store, project.graph.of_kind(RawStep))]
    key_columns = [measurement.key for measurement in project.config.measurements.values()]
    for path in sorted((project.root / SET_ASIDE_FOLDER).glob("*.csv")):
        own = [entry for entry in imports if entry.digest and path.name.endswith(f".{entry.digest[:8]}.csv")]
        old = _read_rows(path)
        new = [] if _is_all_of(own, subject.key) else _without(old, mentions, _as_mapped(key_columns, own))
        name = mentions.out_of_name(path.name) if subject.whole else path.name
        if new != old or name != path.name:
            yield Rewrite(path, _as_text(new) if new[1:] else None, name)
    for path in (project.root / INBOX_FOLDER / REJECTED).rglob(reason_file(Path("*")).name):
        if mentions.found_in(reason := path.read_bytes().decode(**_TEXT)):
            yield Rewrite(path, mentions.out_of_message(reason), path.name)


def _is_all_of(imports: Sequence[Import], key: str) -> bool:
    return bool(imports) and all(entry.flags.get("--key") == [key] for entry in imports)


def _as_mapped(key_columns: Sequence[str], imports: Sequence[Import]) -> set[str]:
    """Return the names, simplified, that the key's column may have in the file of these imports."""
    pairs = [given.partition("=") for entry in imports for given in entry.flags.get("--column", ())]
    return set(map(simplify, [*key_columns, *(theirs for ours, _, theirs in pairs if ours in key_columns)]))


def _without(rows: Rows, mentions: Mentions, key_columns: set[str]) -> Rows:
    if not rows:
        return rows
    header, *body = rows
    keyed = [place for place, name in enumerate(header) if simplify(name) in key_columns]

    def is_key(cell: str) -> bool:
        return cell.strip().strip('"').removeprefix("'") == mentions.key or cell == mentions.key

    def is_theirs(row: list[str]) -> bool:
        # A malformed line is kept whole, in the first cell. The last one has the reason.
        is_malformed = not any(row[1:-1]) and len(row) > 2
        if is_malformed and mentions.is_value_in(row[0]):
            return True
        if mentions.distinctive and not keyed and not theirs:
            return any(map(mentions.is_value_in, row))
        return not theirs and any(is_key(cell) for place, cell in enumerate(row) if place in keyed or not keyed)

    def columns_where(test: Callable[[str], bool]) -> list[int]:
        return [place for place, name in enumerate(header[:-1]) if test(name)]

    # A wide file has a column for each meter, whose name may join the key to other words.
    theirs = [] if keyed else columns_where(mentions.is_value_in) or columns_where(mentions.found_in)
    kept = [header, *([*row[:-1], mentions.out_of_message(row[-1])] for row in body if not is_theirs(row))]
    return [[cell for place, cell in enumerate(row) if place not in theirs] for row in kept]


def _read_rows(path: Path) -> Rows:
    text = path.read_bytes().decode(**_TEXT)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    return [row for row in csv.reader(io.StringIO(text, newline="")) if row]


def _as_text(rows: Rows) -> str:
    """Return the rows as CSV with every cell quoted, since a spreadsheet may split at semicolons too."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
