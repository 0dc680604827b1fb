"""Where uvicorn's own way of stopping would cut a request off."""

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.supervisors import Multiprocess

LAST_CALL = 2
"""Seconds for which a connection that is idle at the stop may still bring one request."""


class LingeringConnection(H11Protocol):
    """Uvicorn closes an idle connection at once, though its client's next request may be on the way."""

    def shutdown(self) -> None:
        self.retire(LAST_CALL)
        # A stream that has begun can no longer say that it is the connection's last reply.
        self.timeout_keep_alive = LAST_CALL
        if self._is_idle():
            self.loop.call_later(LAST_CALL, self._close_if_idle)

    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_if_idle(self) -> None:
        if self._is_idle():
            self.transport.close()


class Supervisor(Multiprocess):
    """Uvicorn's keeps the port open while its workers finish. Callers would connect, and be cut off at the end."""

    def terminate_all(self) -> None:
        for listener in self.sockets:
            listener.close()
        super().terminate_all()
