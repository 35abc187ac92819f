"""Posts failures to the project's webhook."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from odp.config.settings import Settings
from odp.runtime.secrets import redact_text

TIMEOUT_SECONDS = 10

type EventType = Literal["step_failed", "check_failed", "run_failed"]


@dataclass(frozen=True, kw_only=True)
class WebhookEvent:
    event_type: EventType
    asset_key: str | None
    message: str
    job_name: str
    partition_key: str | None
    run_id: str | None


def post_event(settings: Settings, event: WebhookEvent, log: Callable[[str], None]) -> None:
    """Post `event`, with a `text` field for chat services. An error is passed to `log`, and never raised."""
    if not (url := settings.options.webhook):
        return
    from urllib.request import Request, urlopen

    message = redact_text(event.message)
    body = {
        "text": f"odp: {event.asset_key or event.job_name}: {message}".replace("<", "\u2039"),
        "event": event.event_type,
        "asset": event.asset_key,
        "message": message,
        "job": event.job_name,
        "partition": event.partition_key,
        "run_id": event.run_id,
    }
    try:
        request = Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
        urlopen(request, timeout=TIMEOUT_SECONDS).close()
    except Exception as error:
        log(f"The webhook request failed: {redact_text(str(error).replace(url, '***'))}")
