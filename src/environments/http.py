"""An environment behind a URL of the user's: post the action, get back the state and the reward."""

import os
from typing import Any

import httpx

from safla.config import HttpSettings
from safla.environments.protocol import Environment, NotDone, Observation, Outcome
from safla.errors import InputError, SaflaError
from safla.learning.answers import as_text
from safla.tools.running import running_step


class Http(Environment):
    action_name = "post"

    def __init__(self, settings: HttpSettings) -> None:
        self.settings = settings
        self.reward_range = settings.reward_range
        self.repeatable = settings.idempotent
        self.effect = settings.effect
        if settings.token_env and not os.environ.get(settings.token_env):
            raise InputError(f"environment.token_env names {settings.token_env}, which is not set.")
        self._token = os.environ[settings.token_env].strip() if settings.token_env else None
        self._tls = httpx.create_ssl_context()

    def start(self, episode: int) -> Observation | None:
        if self.settings.state is not None:
            return self._observation({"state": self.settings.state})
        reply = self._send("GET", {})
        return None if reply is None else self._observation(reply)

    def step(self, observation: Observation, action: Any) -> Outcome:
        body = {"action": action, "state": observation.state}
        reply = self._send("POST", {"Idempotency-Key": running_step().facts.action_key}, body) or {}
        state = reply.get("state")
        done = reply.get("done")
        return Outcome(
            reward=reply.get("reward"),
            text=as_text(reply.get("note") or state or ""),
            # With no word from the server, each action is its own episode, and the next starts where it ended.
            done=done is not False,
            next=None if done is True or state is None else self._observation(reply),
            expected=reply.get("expected"),
            facts=state if isinstance(state, dict) else {"state": state},
        )

    def _observation(self, reply: dict[str, Any]) -> Observation:
        if "state" not in reply:
            raise SaflaError(f'{self.settings.url} answered without a "state".')
        return Observation(as_text(reply["state"]), reply["state"], reply.get("distribution"))

    def _send(self, method: str, headers: dict[str, str], body: Any = None) -> dict[str, Any] | None:
        """The server's reply, or None if it has no content."""
        response = self._request(method, headers, body)
        request = f"{method} {self.settings.url}"
        if not response.is_success:
            hint = " Serve the first state on GET, or set environment.state." if method == "GET" else ""
            # After an error of the server's own, the action may have taken effect.
            failure = SaflaError if response.is_server_error else NotDone
            raise failure(f"{request} answered with status {response.status_code}.{hint}")
        if response.status_code == httpx.codes.NO_CONTENT:
            return None
        if self._token and self._token in response.text:
            raise SaflaError(f"{request} answered with the bearer token, which must not be stored.")
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if not isinstance(reply, dict):
            raise SaflaError(f'{request} must answer with a JSON object, such as {{"state": ..., "reward": 1}}.')
        return reply

    def _request(self, method: str, headers: dict[str, str], body: Any) -> httpx.Response:
        url = self.settings.url
        if self._token:
            headers = {**headers, "Authorization": f"Bearer {self._token}"}
        try:
            return httpx.request(
                method, url, json=body, headers=headers, timeout=self.settings.timeout, verify=self._tls
            )
        except httpx.ConnectError, httpx.ConnectTimeout:
            raise NotDone(f"Cannot connect to {url}. Start the server, then resume.") from None
        except httpx.HTTPError as error:
            raise SaflaError(f"{method} {url} got no answer ({type(error).__name__}).") from None
