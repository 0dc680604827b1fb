"""Observers are told what the `monitor` node finds. They show it to people, and have no say in the run."""

import logging
import os
from dataclasses import dataclass

from safla.config import Monitor
from safla.records import codec
from safla.records.feedback import AlertEntry

WEBHOOK_TIMEOUT = 5
log = logging.getLogger("safla")


class Observer:
    """Override either method. Both are called from the thread of the lane."""

    def iteration_ended(self, *, episode_done: bool) -> None:
        """Called after every iteration."""

    def alert_raised(self, alert: AlertEntry) -> None:
        """Called once for each alert, after it is in the ledger."""


class AlertLog(Observer):
    def alert_raised(self, alert: AlertEntry) -> None:
        place = "" if alert.iteration is None else f" at iteration {alert.iteration}"
        log.warning("%s%s: %s", alert.name, place, alert.message)


@dataclass(frozen=True)
class Webhook(Observer):
    agent: str
    monitor: Monitor

    def alert_raised(self, alert: AlertEntry) -> None:
        url = self._url()
        if not url:
            return
        body = {
            "agent": self.agent,
            "run_id": alert.run_id,
            "scope": alert.scope,
            "iteration": alert.iteration,
            **codec.data_of(alert),
            "timestamp": alert.at,
            # Chat services show this key.
            "text": f"SAFLA, {self.agent}: {alert.message}",
        }
        if problem := _post(url, body):
            log.warning("The alert did not reach the webhook (%s). It is in the ledger.", problem)

    def _url(self) -> str | None:
        variable = self.monitor.webhook_env
        if not variable:
            return self.monitor.webhook
        if not os.environ.get(variable):
            log.warning("The alert was not posted: monitor.webhook_env names %s, which is not set.", variable)
        return os.environ.get(variable)


def _post(url: str, body: codec.Json) -> str | None:
    """What went wrong, if anything."""
    import httpx

    try:
        # A bare transport, because httpx's client logs the URL, which may be a secret.
        with httpx.HTTPTransport(proxy=_proxy(url)) as transport:
            timeout = httpx.Timeout(WEBHOOK_TIMEOUT).as_dict()
            response = transport.handle_request(httpx.Request("POST", url, json=body, extensions={"timeout": timeout}))
            response.close()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return type(error).__name__
    return None if response.is_success else f"status {response.status_code}"


def _proxy(url: str) -> str | None:
    from urllib.parse import urlsplit
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    return None if proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)
