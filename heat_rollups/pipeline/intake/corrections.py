"""This module adopts corrections.csv and the active periods of devices.csv: it stores the copy that the scan reads."""

from collections import defaultdict

from xxhash import xxh3_64_hexdigest

from heat_rollups.core.readings.corrections import Correction, changed_spans
from heat_rollups.core.time.spans import ALWAYS, SECOND, Span, subtract_spans
from heat_rollups.pipeline.intake.raw import RawStep
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.forgotten import forgotten, has_lapsed
from heat_rollups.pipeline.project.project import CORRECTIONS_FILE, Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note
from heat_rollups.store.view import View


class Corrections(Note):
    """This note holds a measurement's adopted corrections, and is kept under its name."""

    kind = "corrections"
    corrections: list[Correction]


class Modelled(Note):
    """This note holds the daily estimates for a measurement's `estimate` lines without a value, under its name."""

    kind = "modelled"
    corrections: list[Correction]


class CorrectionsRead(Note):
    """This note holds the fingerprint that the files had when a measurement's corrections were last adopted."""

    kind = "corrections_read"
    fingerprint: str | None


def adopted_corrections(view: View, measurement: str) -> list[Correction]:
    found = view.get(Corrections, measurement)
    return found.corrections if found else []


def corrections_in_force(view: View, measurement: str) -> list[Correction]:
    """Return the adopted corrections, with the model's estimates in place of the lines that ask for them."""
    adopted, asking = adopted_corrections(view, measurement), defaultdict(list)
    for line in (each for each in adopted if each.is_for_the_model):
        asking[line.key, line.field].append(line.span)
    modelled = view.get(Modelled, measurement) if asking else None
    days = modelled.corrections if modelled else []
    still_asked = [day for day in days if not subtract_spans([day.span], asking[day.key, day.field])]
    return [each for each in adopted if not each.is_for_the_model] + still_asked


def adopt_corrections(raw: RawStep) -> set[Correction]:
    """Store what the files say now, mark stale what that changes, and return the corrections that are new.

    A bad line raises, and changes nothing.
    """
    project, measurement = raw.project, raw.measurement
    if _is_adopted(project, measurement) or (project.store.read_only and not unadopted(project, measurement)):
        return set()
    from heat_rollups.pipeline.intake.correction_files import read_corrections

    def work(edit: Edit) -> set[Correction]:
        # Taken before the files are read, so that one saved meanwhile is read again next time.
        edit.keep(CorrectionsRead(fingerprint=_fingerprint(project)), measurement)
        old, new = adopted_corrections(edit, measurement), _standing(edit, read_corrections(project)[measurement])
        if spans := changed_spans(old, new):
            edit.keep(Corrections(corrections=new), measurement)
            # For the scan, and metrics of raw readings. An interval value is stored a second before its end.
            raw.invalidate(edit, [Span(span.start - SECOND, span.end) for span in spans])
        return set(new) - set(old)

    return project.store.change(work)


def unadopted(project: Project, measurement: str) -> set[Correction]:
    """Return the corrections that the files have gained or lost since they were adopted. A bad line raises."""
    if _is_adopted(project, measurement):
        return set()
    from heat_rollups.pipeline.intake.correction_files import read_corrections

    written = _standing(project.store, read_corrections(project)[measurement])
    return set(written) ^ set(adopted_corrections(project.store, measurement))


def _is_adopted(project: Project, measurement: str) -> bool:
    if fingerprint := _fingerprint(project):
        return project.store.get(CorrectionsRead, measurement) == CorrectionsRead(fingerprint=fingerprint)
    return not adopted_corrections(project.store, measurement)


def _standing(view: View, corrections: list[Correction]) -> list[Correction]:
    """Return the corrections without those on erased time, since a ruling can give figures without any reading."""
    erased = forgotten(view)
    limits = (erased.before.get(erased.hash(each.key), ALWAYS.start) for each in corrections)
    pairs = zip(corrections, limits, strict=True)
    return [each for each, before in pairs if before == ALWAYS.start or not has_lapsed(each, before)]


def _fingerprint(project: Project) -> str | None:
    """Return a hash of the two files and of the measurements' settings, or None if neither file exists."""
    paths = [project.root / name for name in (CORRECTIONS_FILE, DEVICES_FILE)]
    contents = [xxh3_64_hexdigest(path.read_bytes()) if path.is_file() else None for path in paths]
    return xxh3_64_hexdigest(repr((contents, project.config.measurements)).encode()) if any(contents) else None
