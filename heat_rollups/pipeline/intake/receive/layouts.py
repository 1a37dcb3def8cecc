"""This module recognises a file's layout by its header and name, and remembers how such files are read."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePath

import tomlkit
from pydantic import ValidationError

from heat_rollups.config.flags import FileFlags, NeedsFlag, as_typed, split_pairs
from heat_rollups.config.layouts import KEY, LayoutConfig
from heat_rollups.config.project import CONFIG_FILE, describe_invalid
from heat_rollups.connectors.files.columns import is_time_name, simplify
from heat_rollups.connectors.files.margins import unnamed
from heat_rollups.connectors.files.options import ReadOptions
from heat_rollups.connectors.files.table import read_header
from heat_rollups.core.words import list_names
from heat_rollups.errors import UserError
from heat_rollups.pipeline.intake.options import IngestOptions
from heat_rollups.pipeline.project.editing import edit_config
from heat_rollups.pipeline.project.project import Project

Layouts = Mapping[str, LayoutConfig]

_WIDE_COLUMNS_KEPT = 50


def with_layout(layouts: Layouts, path: Path, known_as: PurePath, options: IngestOptions) -> IngestOptions:
    """Return the options, filled in from the file's layout if it has one. Patterns are matched with `known_as`."""
    name = options.layout
    if name is None and path.is_file():
        name = _recognise(layouts, path, known_as)
        if name is None and not options.given():
            _refuse_grown_header(_for_name(layouts, known_as), path)
    if not name:
        return options
    if name not in layouts:
        raise UserError(f"{CONFIG_FILE} has no layout {name!r}. Its layouts are {list_names(layouts)}.")
    layout = layouts[name]
    key = options.key or _match_name(layout.file_name, known_as) or None
    return replace(options, key=key, layout=name).filled_from(layout.flags)


def layouts_with_header(layouts: Layouts, path: Path) -> dict[str, float]:
    """Return the layouts that the file's header fits, whatever its name, each with how well: 1 for equal columns."""
    header = cache(partial(_header_or_none, path))
    return {name: fit for name, layout in layouts.items() if (fit := _fit(layout, header(layout.flags.sheet)))}


def refuse_unrecognised_pipe(layouts: Layouts, header: Sequence[str]) -> None:
    """Refuse a pipe that has a layout's header. That is known only after reading, too late to apply the layout."""
    if names := [name for name, layout in layouts.items() if _fit(layout, header)]:
        raise UserError(
            f"standard input has the header of layout {list_names(names)}. Pass --layout {names[0]} to read it "
            "that way, or --layout '' to do without. Nothing was changed"
        )


def new_layout(
    layouts: Layouts, name: str, files: Mapping[Path, PurePath], options: IngestOptions, file_name: str | None
) -> LayoutConfig:
    """Return the layout that --remember is to save. It fits all these files, and better than any other layout."""
    paths = list(files)
    if not re.fullmatch(r"[\w-]{1,64}", name):
        raise UserError(f"--remember takes a name of letters, digits, - and _, not {name!r}")
    if missing := [path for path in paths if not path.is_file()]:
        raise UserError(f"--remember needs a saved file, and {missing[0]} is none")
    if options.layout:
        options = with_layout(layouts, paths[0], PurePath(), options)
    given = {key: value for key, value in options.given().items() if key in FileFlags.described()}
    if KEY in (file_name or "") and _match_name(file_name, files[paths[0]]) == options.key:
        given.pop("key", None)
    header = read_header(paths[0], ReadOptions(sheet=options.sheet))[: _WIDE_COLUMNS_KEPT if options.wide else None]
    try:
        layout = LayoutConfig(
            header=tuple(header), file_name=file_name or _naming_key(list(files.values()), options.key), **given
        )
    except ValidationError as error:
        raise UserError(f"--remember {name}: {describe_invalid(error.errors()[0])}") from None
    for path in paths:
        if _match_name(layout.file_name, files[path]) is None:
            raise UserError(
                f"--file-name {file_name!r} does not match {path}. In it, * is any text. Nothing was changed"
            )
        if (known := _recognise({**layouts, name: layout}, path, files[path], remembering=True)) != name:
            other = f"would be read with layout {known!r}" if known else f"has another header than {paths[0]}"
            raise UserError(f"{path} {other}. Remember one kind of file at a time. Nothing was changed")
    return layout


def save_layout(project: Project, name: str, layout: LayoutConfig) -> str:
    """Write the layout into the configuration file, and return what to tell the user."""

    def change(document: tomlkit.TOMLDocument) -> None:
        table = tomlkit.table()
        keys = {"header": layout.header, "file_name": layout.file_name, **layout.flags.given()}
        table.update({key: list(value) if isinstance(value, tuple) else value for key, value in keys.items() if value})
        layouts = document.setdefault("layouts", tomlkit.table(is_super_table=True))
        layouts[name] = table

    edit_config(project.root, change)
    named = f" and a name like {layout.file_name}" if layout.file_name else ""
    text = (
        f"Saved [layouts.{name}] in {CONFIG_FILE}. From now on, every file with this header{named} is read with "
        f"{as_typed(layout.flags.flags()) or 'no flags'}."
    )
    if layout.flags.key:
        text += f" If other meters' files look the same, take the key from their names, as in --file-name '{KEY}_*'."
    return text


def _recognise(layouts: Layouts, path: Path, known_as: PurePath, *, remembering: bool = False) -> str | None:
    """Return the name of the file's layout, if any. One with a pattern wins, and then the better fit of the header."""
    named = _for_name(layouts, known_as)
    ranks = {name: (bool(named[name].file_name), fit) for name, fit in layouts_with_header(named, path).items()}
    best = [name for name, rank in ranks.items() if rank == max(ranks.values())]
    if len(best) > 1:
        problem = f"the layouts {list_names(best)}. Tell them apart with"
        if remembering:
            raise UserError(f"{path} would fit {problem} --file-name PATTERN, or remember it under the earlier name")
        raise NeedsFlag(f"{path} fits {problem} `file_name` in {CONFIG_FILE}, or pass --layout NAME", "layout", best)
    return best[0] if best else None


def _for_name(layouts: Layouts, known_as: PurePath) -> Layouts:
    return {name: layout for name, layout in layouts.items() if _match_name(layout.file_name, known_as) is not None}


def _refuse_grown_header(layouts: Layouts, path: Path) -> None:
    """Refuse a file with a layout's columns and more, which would else be read without its flags, such as a unit."""
    header = cache(lambda sheet: _compared(_header_or_none(path, sheet)))
    for name, layout in layouts.items():
        if layout.flags.given() and _compared(layout.header) < header(layout.flags.sheet):
            raise NeedsFlag(
                f"{path} has the columns of layout {name!r}, and more. Pass --layout {name} to read it that way, or "
                "--layout '' to do without, and --remember NAME to settle it for files with this header.",
                "layout",
                [name, ""],
            )


def _compared(header: Sequence[str]) -> set[str]:
    """Return a header's simplified names, without the unnamed last columns that trailing separators make."""
    names = list(header)
    while names and names[-1] == unnamed(len(names) - 1):
        names.pop()
    return set(map(simplify, names))


def _header_or_none(path: Path, sheet: str | None) -> list[str]:
    with suppress(UserError):  # reading the file says what is wrong with it
        return read_header(path, ReadOptions(sheet=sheet))
    return []


def _fit(layout: LayoutConfig, header: Sequence[str]) -> float:
    """Return how well a header fits, from 0 to 1. A wide file's meters come and go, so most of them are enough."""
    ours, theirs = _compared(layout.header), _compared(header)
    if ours == theirs or not (flags := layout.flags).wide:
        return float(bool(theirs) and ours == theirs)
    named = [part for _, name in split_pairs(flags.column) for part in name.split("+")]
    named += [name for name, _ in split_pairs(flags.where)]
    fixed = {name for name in ours if is_time_name(name) or name in map(simplify, named)}
    fits = fixed <= theirs and 2 * len((ours - fixed) & theirs) > len(ours - fixed)
    return len(ours & theirs) / len(ours | theirs) if fits else 0


def _match_name(pattern: str | None, path: PurePath) -> str | None:
    """Return the key that a pattern finds in the path's end, "" if it has no key, or None if it does not match."""
    if pattern is None:
        return ""
    wildcards = {KEY: "([^/]+?)", "*": "[^/]*"}
    pieces = re.split(r"(\{key\}|\*)", unicodedata.normalize("NFC", pattern))
    form = "(?:.*/)?" + "".join(wildcards.get(piece) or re.escape(piece) for piece in pieces)
    found = re.fullmatch(form, unicodedata.normalize("NFC", path.as_posix()), re.IGNORECASE)
    return found and "".join(found.groups()).strip()


def _naming_key(paths: Sequence[PurePath], key: str | None) -> str | None:
    """Return a pattern for file names that all hold the key, so that another meter's file is not taken for theirs."""
    word = rf"(^|[\W_]){re.escape(key or '')}([\W_]|$)"
    patterns = {found and f"{found[1] and '*'}{found[0]}*" for found in (re.search(word, p.name, re.I) for p in paths)}
    return patterns.pop() if key and len(patterns) == 1 else None
