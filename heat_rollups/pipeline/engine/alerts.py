"""This module alerts a person once for each incident. An alert is stored first, so a failed send loses nothing."""

import logging
import os
from collections.abc import Callable
from functools import partial

from heat_rollups.core.time.spans import MINUTE
from heat_rollups.errors import UserError
from heat_rollups.pipeline.project.project import Project
from heat_rollups.store.edit import Edit
from heat_rollups.store.notes import Note

RETRY_AFTER = MINUTE
_TIMEOUT_S = 5
_LONGEST_TEXT = 1500  # chat services refuse long messages

Message = dict[str, str]
Channel = Callable[[Message], None]

_log = logging.getLogger(__name__)


class Alert(Note):
    """An alert is kept under its incident's name, until the incident is over and every channel has had it."""

    kind = "alerts"
    message: Message
    open: bool
    sent: tuple[str, ...] = ()  # the channels that have had it
    tried_at: int = 0


def alert(project: Project, incident: str, title: str, text: str) -> bool:
    """Send an alert unless its incident is open, and return whether it was new. A failed send does not raise."""
    new = open_incident(project, incident, title, text)
    if new:
        deliver(project)
    return new


def open_incident(project: Project, incident: str, title: str, text: str) -> bool:
    """Store an alert for the next `deliver`, unless its incident is open already, and return whether it was new."""

    def work(edit: Edit) -> bool:
        if _is_open(edit.get(Alert, incident)):
            return False
        edit.keep(Alert(message=message(project, incident, title, text), open=True), incident)
        return True

    return project.store.change(work)


def post(edit: Edit, project: Project, incident: str, title: str, text: str) -> None:
    """Commit an alert with the edit, for the next `deliver`. It reports an event, so no incident stays open."""
    _keep(edit, project, incident, Alert(message=message(project, incident, title, text), open=False))


def resolve(project: Project, incident: str) -> None:
    """End an incident, so that its next alert is sent. An alert that has yet to be delivered still will be."""
    if _is_open(project.store.get(Alert, incident)):
        _update(project, incident, lambda old: old.model_copy(update={"open": False}))


def open_incidents(project: Project) -> dict[str, Message]:
    return {each.message["incident"]: each.message for each in project.store.every(Alert).values() if each.open}


def deliver(project: Project) -> list[str]:
    """Send each stored alert to the channels that have not had it, and return a message for each that failed."""
    known, now = channels(project), project.clock()
    problems: dict[str, str] = {}
    # Longest waiting first, so that an alert which a channel always refuses does not hold up the rest.
    for incident, stored in sorted(project.store.every(Alert).items(), key=lambda item: item[1].tried_at):
        waiting = [channel for channel in known if channel not in stored.sent and channel not in problems]
        if not waiting or not project.store.change(partial(_claim, incident=incident, seen=stored, now=now)):
            continue
        for channel in waiting:
            try:
                known[channel](stored.message)
            except UserError as error:
                problems[channel] = f"could not send an alert to {channel}: {error}"
                _log.warning("%s; it will be tried again", problems[channel])
            else:
                _update(project, incident, partial(_sent_to, channel))
    return list(problems.values())


def message(project: Project, incident: str, title: str, text: str) -> Message:
    """Return the fields of an alert. Its `text` repeats the title, because Slack and its like show only that key."""
    return {
        "project": project.root.name,
        "incident": incident,
        "time": project.calendar.local(project.clock()).isoformat(timespec="seconds"),
        "title": title,
        "text": f"{title}\n{text}"[:_LONGEST_TEXT],
    }


def channels(project: Project) -> dict[str, Channel]:
    """Return the configured channels, by names that hold no secret. Each raises `UserError` if it cannot send."""
    config, found = project.config.alerts, dict[str, Channel]()
    if config.webhook_env:
        found["the webhook"] = partial(_post, config.webhook_env)
    if config.apprise_env:
        for place in range(max(1, len(os.environ.get(config.apprise_env, "").split()))):
            found[f"Apprise URL {place + 1}"] = partial(_notify, config.apprise_env, place)
    return found


def _is_open(stored: Alert | None) -> bool:
    return stored is not None and stored.open


def _claim(edit: Edit, incident: str, seen: Alert, now: int) -> bool:
    """Try to claim the sending of an alert, so that no other process sends it too, and return whether it worked."""
    if edit.get(Alert, incident) != seen or abs(now - seen.tried_at) < RETRY_AFTER:
        return False
    edit.keep(seen.model_copy(update={"tried_at": now}), incident)
    return True


def _sent_to(channel: str, old: Alert) -> Alert:
    return old.model_copy(update={"sent": (*old.sent, channel)})


def _update(project: Project, incident: str, change: Callable[[Alert], Alert]) -> None:
    def work(edit: Edit) -> None:
        if old := edit.get(Alert, incident):
            _keep(edit, project, incident, change(old))

    project.store.change(work)


def _keep(edit: Edit, project: Project, incident: str, new: Alert) -> None:
    """Store an alert, or drop it if it is both resolved and delivered."""
    if new.open or not set(channels(project)) <= set(new.sent):
        edit.keep(new, incident)
    else:
        edit.drop(Alert, incident)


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
    service = apprise.Apprise(asset=apprise.AppriseAsset(http_redirects=False))  # for the same reason as in `_post`
    if not service.add(_secret(variable).split()[place].rstrip(",")):
        raise UserError(f"Apprise does not know this kind of URL; check {variable}")
    body = message["text"].removeprefix(message["title"]).strip() or message["title"]
    if not service.notify(body, message["title"], apprise.NotifyType.FAILURE, apprise.NotifyFormat.TEXT):
        raise UserError(f"the service refused it or did not answer; check {variable}")
