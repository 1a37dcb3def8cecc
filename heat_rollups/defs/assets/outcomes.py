"""How runs have ended, and why they failed, in the words of whatever raised the error."""

import time
from collections.abc import Sequence
from typing import Any

import dagster as dg

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
# The metadata of a failure that opens no incident: `status` lists its cause already, or there is nothing to mend.
EXPLAINED = {"see": "heat-rollups status"}

_ENDINGS_PER_TICK = 200


def new_endings(
    instance: dg.DagsterInstance, kinds: Sequence[dg.DagsterEventType], cursor: dict[str, Any], *, look_back_s: float
) -> list[tuple[dg.DagsterRun, dg.EventLogEntry]]:
    """Anyone's runs that have ended in these ways since `cursor`, oldest first. Moves the cursor past them."""
    since = cursor.setdefault("since", time.time() - look_back_s)
    records: list[dg.EventLogRecord] = []
    for kind in kinds:
        seen = int(cursor.get(kind.value, 0))
        chosen = dg.RunStatusChangeRecordsFilter(kind, after_timestamp=since, after_storage_id=seen)  # type: ignore[arg-type]
        records += instance.fetch_run_status_changes(chosen, _ENDINGS_PER_TICK, ascending=True).records
    endings = []
    for record in sorted(records, key=lambda record: record.storage_id)[:_ENDINGS_PER_TICK]:
        ending = record.event_log_entry
        cursor[ending.get_dagster_event().event_type_value] = record.storage_id
        if run := instance.get_run_by_id(record.run_id):
            endings.append((run, ending))
    return endings


def why_failed(result: dg.ExecuteInProcessResult | dg.JobExecutionResult) -> str:
    """Empty if the run succeeded."""
    failures = (event for event in result.all_events if event.is_step_failure or event.is_job_failure)
    return "" if result.success else next(map(reason, failures), f"run {result.run_id} failed")


def reason(failure: dg.DagsterEvent) -> str:
    """What the failure of a step or of a run says."""
    declared = _declared(failure)
    if declared and declared.description:
        return declared.description
    error = getattr(failure.event_specific_data, "error", None)
    if not error:
        return failure.message or ""
    error = error.cause or error
    text = error.message.strip()
    return text.partition(": ")[2] if error.cls_name == "UserError" else text


def is_explained(failure: dg.DagsterEvent) -> bool:
    declared = _declared(failure)
    return bool(declared and EXPLAINED.keys() <= declared.metadata.keys())


def _declared(failure: dg.DagsterEvent) -> Any:
    return failure.step_failure_data.user_failure_data if failure.is_step_failure else None
