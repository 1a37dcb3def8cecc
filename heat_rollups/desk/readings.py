"""This module takes in the readings that come through the desk, typed by hand or in a file."""

import re
from math import isnan
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory

import pyarrow as pa

from heat_rollups.connectors.files.write import write_table
from heat_rollups.core.arrays.lines import Lines
from heat_rollups.core.arrays.tables import values
from heat_rollups.core.readings.corrections import scale_at
from heat_rollups.core.time.spans import DAY, Span
from heat_rollups.desk.desk import Desk
from heat_rollups.desk.forms import Done, Page, Unconfirmed, WebForm, address
from heat_rollups.desk.journal import Entry
from heat_rollups.desk.meters import known_meter, register_unit
from heat_rollups.errors import UserError
from heat_rollups.pipeline.billing.tiers import built_span
from heat_rollups.pipeline.billing.wording import amount, plain_number
from heat_rollups.pipeline.engine.build import catch_up
from heat_rollups.pipeline.engine.stored import stored
from heat_rollups.pipeline.intake import problems
from heat_rollups.pipeline.intake.imports import recorded_imports
from heat_rollups.pipeline.intake.inbox import empty_inbox
from heat_rollups.pipeline.intake.ingest import Taken, take
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.intake.receive import IngestOptions, receive
from heat_rollups.report import labels

ARRIVALS = f"{problems.INBOX_FOLDER}/.desk"  # hidden, so that the inbox's sensor does not take the same file
MOST_UPLOADED_BYTES = 500 * 10**6
_FILES_LISTED = 15
_ODD_FACTOR = 3  # a use that is this many times the expected, or that much less, gets a warning


def files_page(desk: Desk, form: WebForm) -> Page:
    project = desk.project
    imports = recorded_imports(project.store, project.graph.of_kind(RawStep))[::-1][:_FILES_LISTED]
    context = {"problems": problems.file_problems(project), "imports": imports, "most": MOST_UPLOADED_BYTES}
    return Page("files.html", context | {"arrivals": f"{project.root / ARRIVALS}/"})


def take_file(desk: Desk, form: WebForm, arrived: Path) -> Done:
    """Take in an upload, which must already lie whole at `arrived`, in the ARRIVALS folder."""
    name = re.sub(r'[<>:"|?*]', "_", PureWindowsPath(form.text("name")).name).lstrip(".~ ")[-100:]
    if not name:
        raise UserError("Choose a file first.")
    raws = desk.project.graph.of_kind(RawStep)
    emptied = empty_inbox(raws, [arrived.replace(arrived.with_name(name))], handed_in=True)
    if emptied.rejected:
        return Done("/files", f"{name} was rejected, for the reason below. No reading has changed.", is_warning=True)
    [taken] = emptied.taken
    entries = _record(desk, desk.journal.new(form, f"Handed in {name}", file=name), taken)
    outcome = str(taken).removeprefix(f"{desk.daily.measurement}: ")
    return Done("/files", f"{name}: {outcome}", entries, is_warning=bool(taken.set_aside))


def dismiss(desk: Desk, form: WebForm) -> Done:
    [file] = problems.dismiss(desk.project, [desk.project.root / form["file"]])
    desk.journal.record(desk.journal.new(form, f"Dismissed the problem of {file}"))
    return Done("/files", f"Dismissed the problem of {file}. No reading has changed.")


def enter_reading(desk: Desk, form: WebForm) -> Done:
    project, counters = desk.project, desk.daily.config.counters
    key, time = known_meter(desk, form), form.instant("time", project.calendar)
    typed = {name: x for name in counters if (x := form.number(f"register-{name}")) is not None}
    if not typed:
        raise UserError("Fill in the register first.")
    if time > project.clock():
        raise UserError(f"{project.show(time)} has not come yet. Give the time at which the meter was read.")
    read = " and ".join(amount(register, register_unit(desk, key, name)) for name, register in typed.items())
    entry = desk.journal.new(form, f"A reading by hand: {read} at {project.show(time)}", key=key, file="by-hand.csv")
    cells = {"time": project.calendar.local(time).isoformat(), desk.daily.key_column: key}
    cells |= {counters[name].field: plain_number(register) for name, register in typed.items()}
    with TemporaryDirectory() as folder:
        write_table(pa.Table.from_pylist([cells]), path := Path(folder, entry.file))
        raw = project.graph.only(RawStep, desk.daily.measurement)
        file = receive([raw], path, IngestOptions(layout=""))
    if file.set_aside.num_rows:
        raise UserError(f"The reading cannot be saved: {file.set_aside['reason'][0]}.")
    checks = [_check(desk, key, time, x, float(values(file.delivery.readings, counters[x].field)[0])) for x in typed]
    is_odd = any(is_odd for _, is_odd in checks)
    button = "Save it anyway" if is_odd else "Save the reading"
    form.confirm(Unconfirmed([sentence for sentence, _ in checks], button, is_warning=is_odd))
    [taken] = take([file], close_day=False, again=True)
    if not (taken.new or taken.corrected):
        raise UserError("That reading is known already." if taken.repeated else taken.remarks[-1])
    entries = _record(desk, entry, taken)
    return Done(address("/meter", key=key), f"Saved the reading of {read} at {project.show(time)}.", entries)


def rebuild(desk: Desk) -> None:
    """Bring up to date all that readings have touched."""
    graph = desk.project.graph
    errors = catch_up(graph.affected_by(graph.of_kind(RawStep)))
    for error in errors.values():
        raise UserError(f"The readings are as you asked, but not everything could be built: {error}")
    desk.put_in_force()


def _record(desk: Desk, entry: Entry, taken: Taken) -> list[str]:
    """Record an entry and rebuild. Return its id if it has changed a reading, and so can be taken back."""
    entry.turn = next((each.turn for each in taken.imports.values() if taken.new or taken.corrected), None)
    desk.journal.record(entry)
    rebuild(desk)
    return [] if entry.turn is None else [entry.id]


def _check(desk: Desk, key: str, time: int, counter: str, register: float) -> tuple[str, bool]:
    """Compare a register with what is known of the meter, and return a sentence and whether it is a warning."""
    daily, show, unit = desk.daily, desk.project.show, labels.unit(desk.daily, counter)
    register *= scale_at(daily.hourly.scan.corrections(), key, daily.config.counters[counter].field, time)
    since, until, opening, closing = (x.item() for x in desk.caseload.survey.roster.of(pa.array([key])).ends(counter))
    if since > until:
        return f"{amount(register, unit)} is the meter's first reading, so there is none to check it against.", False
    if time < since:
        return f"The meter's first reading so far is {amount(opening, unit)}, at {show(since)}.", register > opening
    if time <= until:
        return _check_inside(desk, key, time, counter, register)
    last, used = f"The last reading was {amount(closing, unit)}, at {show(until)}.", register - closing
    if used < 0:
        return f"{last} This one is {desk.amount(counter, -used)} lower. Check it, unless the meter was changed.", True
    known = Span(until, min(time, built_span(daily).end))
    rate = float(desk.caseload.survey.expected(Lines.listed([(key, *known)]), counter)[0]) / max(known.end - until, 1)
    expected = (rate if rate > 0 else (closing - opening) / max(until - since, 1)) * (time - until)
    sentence = f"{last} That makes {desk.amount(counter, used)} in {(time - until) / DAY:,.1f} days"
    if not expected > 0:
        return f"{sentence}.", False
    is_odd = not expected / _ODD_FACTOR <= used <= expected * _ODD_FACTOR
    return f"{sentence}, where about {desk.amount(counter, expected)} is expected.{' Check it.' * is_odd}", is_odd


def _check_inside(desk: Desk, key: str, time: int, counter: str, register: float) -> tuple[str, bool]:
    day, columns = desk.project.calendar.cover("day", Span(time - 1, time)), [f"{counter}_open", f"{counter}_close"]
    row = stored(desk.daily, day, [key], columns)
    low, high = (float(values(row, name)[0]) if row.num_rows else float("nan") for name in columns)
    if isnan(low + high):
        return "The meter has later readings, but no register is known for that day. Check the date.", True
    known = f"By the meter's other readings, its register went from {amount(low, digits=7)} to "
    known += f"{amount(high, labels.unit(desk.daily, counter), 7)} on {desk.project.show_span(day)}."
    return (known, False) if low <= register <= high else (f"{known} This one lies outside that. Check it.", True)
