"""Telling a person, once for each incident. An alert is stored before it is sent, so a failed send loses nothing."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from heat_rollups.core.time.spans import MINUTE
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit

RETRY_AFTER = MINUTE
_PREFIX = "alerts/"
_TIMEOUT_S = 5
_LONGEST_TEXT = 1500  # chat services refuse long messages

Message = dict[str, str]
Channel = Callable[[Message], None]

_log = logging.getLogger(__name__)


def alert(project: Project, incident: str, title: str, text: str) -> bool:
    """Send an alert, unless this incident is open already. Returns whether it was new. A failed send does not raise."""
    new = open_incident(project, incident, title, text)
    if new:
        deliver(project)
    return new


def open_incident(project: Project, incident: str, title: str, text: str) -> bool:
    """Like `alert`, but leaves the sending to the next `deliver`."""

    def work(edit: Edit) -> bool:
        if edit.note(_PREFIX + incident, {}).get("open"):
            return False
        record = {"message": message(project, incident, title, text), "open": True, "sent": [], "tried_at": 0}
        edit.set_note(_PREFIX + incident, record)
        return True

    return project.store.change(work)


def resolve(project: Project, incident: str) -> None:
    """End an incident, so that its next alert is sent. One that has yet to be delivered still will be."""
    if project.store.note(_PREFIX + incident, {}).get("open"):
        _update(project, _PREFIX + incident, lambda record: record | {"open": False})


def open_incidents(project: Project) -> dict[str, Message]:
    records = project.store.notes(_PREFIX).values()
    return {record["message"]["incident"]: record["message"] for record in records if record["open"]}


def deliver(project: Project) -> list[str]:
    """Send each stored alert to the channels that have not had it. Returns what went wrong."""
    known, now = channels(project), project.clock()
    problems: dict[str, str] = {}
    # Longest waiting first, so that an alert which a channel always refuses does not hold up the rest.
    for name, record in sorted(project.store.notes(_PREFIX).items(), key=lambda item: item[1]["tried_at"]):
        waiting = [channel for channel in known if channel not in record["sent"] and channel not in problems]
        if not waiting or not project.store.change(partial(_claim, name=name, seen=record, now=now)):
            continue
        for channel in waiting:
            try:
                known[channel](record["message"])
            except UserError as error:
                problems[channel] = f"could not send an alert to {channel}: {error}"
                _log.warning("%s; it will be tried again", problems[channel])
            else:
                _update(project, name, partial(_sent_to, channel))
    return list(problems.values())


def message(project: Project, incident: str, title: str, text: str) -> Message:
    """`text` repeats the title, because Slack and its like show that key alone."""
    return {
        "project": project.root.name,
        "incident": incident,
        "time": project.calendar.local(project.clock()).isoformat(timespec="seconds"),
        "title": title,
        "text": f"{title}\n{text}"[:_LONGEST_TEXT],
    }


def channels(project: Project) -> dict[str, Channel]:
    """By a name that holds no secret. A channel raises `UserError` when it cannot send."""
    config, found = project.config.alerts, dict[str, Channel]()
    if config.webhook_env:
        found["the webhook"] = partial(_post, config.webhook_env)
    if config.apprise_env:
        for place in range(max(1, len(os.environ.get(config.apprise_env, "").split()))):
            found[f"Apprise URL {place + 1}"] = partial(_notify, config.apprise_env, place)
    return found


def _claim(edit: Edit, name: str, seen: dict[str, Any], now: int) -> bool:
    """Take the sending of an alert, which keeps other processes from sending it too."""
    if edit.note(name) != seen or abs(now - seen["tried_at"]) < RETRY_AFTER:
        return False
    edit.set_note(name, seen | {"tried_at": now})
    return True


def _sent_to(channel: str, record: dict[str, Any]) -> dict[str, Any]:
    return record | {"sent": [*record["sent"], channel]}


def _update(project: Project, name: str, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Change a record, and drop it once it is both resolved and delivered."""

    def work(edit: Edit) -> None:
        if record := edit.note(name):
            record = change(record)
            finished = not record["open"] and set(channels(project)) <= set(record["sent"])
            edit.set_note(name, None if finished else record)

    project.store.change(work)


def _secret(variable: str) -> str:
    if not os.environ.get(variable, "").strip():
        raise UserError(f"set the environment variable {variable} to its URL, as [alerts] asks")
    return os.environ[variable].strip()


def _post(variable: str, message: Message) -> None:
    import requests

    try:
        # A redirect would turn the POST into a GET, which succeeds and tells nobody.
        answer = requests.post(_secret(variable), json=message, timeout=_TIMEOUT_S, allow_redirects=False)
    except (requests.RequestException, ValueError) as error:
        # The error's own text quotes the URL.
        raise UserError(f"{type(error).__name__}; check the URL in {variable}") from None
    if not 200 <= answer.status_code < 300:
        raise UserError(f"it answered with HTTP {answer.status_code}; check the URL in {variable}")


def _notify(variable: str, place: int, message: Message) -> None:
    import apprise

    logging.getLogger("apprise").disabled = True  # it quotes URLs
    service = apprise.Apprise()
    if not service.add(_secret(variable).split()[place].rstrip(",")):
        raise UserError(f"Apprise does not know this kind of URL; check {variable}")
    body = message["text"].removeprefix(message["title"]).strip() or message["title"]
    if not service.notify(body, message["title"], apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT):
        raise UserError(f"the service refused it or did not answer; check {variable}")
