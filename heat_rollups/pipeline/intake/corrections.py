"""Adopting corrections.csv and the active periods of devices.csv. The scan reads the copy that the store keeps."""

import logging
from collections.abc import Sequence

from xxhash import xxh3_64_hexdigest

from heat_rollups.core.readings.corrections import Correction, changed_spans
from heat_rollups.pipeline.project.devices import DEVICES_FILE
from heat_rollups.pipeline.project.project import Project
from heat_rollups.pipeline.steps.scan import ScanStep
from heat_rollups.store.edit import Edit
from heat_rollups.store.manifest import HAS_CARRY

CORRECTIONS_FILE = "corrections.csv"

_log = logging.getLogger(__name__)


def adopt_corrections(scan: ScanStep) -> None:
    """Store what the files say now, and mark stale what that changes. A bad line raises, and changes nothing."""
    project, adopted_note = scan.project, f"corrections_read/{scan.measurement}"
    if _fingerprint(project) == project.store.note(adopted_note) and (_fingerprint(project) or not scan.corrections()):
        return
    from heat_rollups.pipeline.intake.correction_files import read_corrections

    def work(edit: Edit) -> set[Correction]:
        # Taken before the files are read, so that one saved meanwhile is read again next time.
        edit.set_note(adopted_note, _fingerprint(project))
        old, new = scan.corrections(edit), read_corrections(project)[scan.measurement]
        if spans := changed_spans(old, new):
            edit.set_note(scan.corrections_note, new or None)
            scan.inputs[0].invalidate(edit, spans)  # the scan, and metrics of raw readings
        return set(new) - set(old)

    added = project.store.change(work)
    _point_out_strangers(scan, [correction.key for correction in added if correction.kind != "inactive"])


def _fingerprint(project: Project) -> str | None:
    """Of the files and of the names that they refer to. None without either file."""
    paths = [project.root / name for name in (CORRECTIONS_FILE, DEVICES_FILE)]
    contents = [xxh3_64_hexdigest(path.read_bytes()) if path.is_file() else None for path in paths]
    return xxh3_64_hexdigest(repr((contents, project.config.measurements)).encode()) if any(contents) else None


def _point_out_strangers(scan: ScanStep, keys: Sequence[str]) -> None:
    """A mistyped key is no error, since a correction may be written before its meter's readings come."""
    store = scan.project.store
    latest = store.last(scan.name, scan.project.lifetime(), HAS_CARRY)
    if keys and latest and latest.carry_file:
        known = set(store.read_file(latest.carry_file, ["key"])["key"].to_pylist())
        for key in sorted(set(keys) - known) if known else ():
            _log.warning("%s names %s, which has had no readings so far; check its spelling", CORRECTIONS_FILE, key)
