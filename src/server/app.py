"""The FastAPI application: its routes, what stands before them, and what runs beside them."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from safla.server import errors
from safla.server.access import Access
from safla.server.guard import Guard
from safla.server.metrics import CountingRequests
from safla.server.options import ServerOptions
from safla.server.routes import answers, asking, changes, chat, overview, pages, queue, status
from safla.server.served import Served
from safla.service.agents import OpenAgent

ROUTERS = (
    chat.router,
    asking.router,
    queue.router,
    changes.router,
    answers.router,
    overview.router,
    status.router,
    status.open_router,
    pages.router,
)


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Tools that read a schema often fail on a tuple. Ours are all pairs of numbers, so each is given as a list."""
        pair = '"prefixItems": [{"type": "number"}, {"type": "number"}]'
        schema: dict[str, Any] = json.loads(json.dumps(super().openapi()).replace(pair, '"items": {"type": "number"}'))
        return schema


def create_app(
    agents: Sequence[OpenAgent], options: ServerOptions, on_stop: Callable[[], None] = lambda: None
) -> FastAPI:
    """`on_stop` is called once the last request has ended, and nothing uses the agents any more."""
    served = Served(agents, options)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with served.spans.of_models():
            for learner in served.learners.values():
                learner.start()
        yield
        await asyncio.gather(*(asyncio.to_thread(learner.stop) for learner in served.learners.values()))
        served.spans.close()
        on_stop()

    app = _App(
        title="SAFLA",
        version=version("safla-graph"),
        lifespan=lifespan,
        # These pages would load scripts from another host.
        docs_url=None,
        redoc_url=None,
        # Its own spans and logs would hold queries and bodies.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(errors.HANDLED, errors.respond),
    )
    app.state.served = served
    app.state.access = Access(options)
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=pages.STATIC, follow_symlink=True))
    app.add_middleware(Guard, options)
    app.add_middleware(CountingRequests, served.metrics)
    return app
