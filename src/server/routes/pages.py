"""The pages, and signing in to them. They hold no data: their scripts fetch it from the other routes."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse

from safla.server.access import SIGN_IN_SECONDS, access_of
from safla.server.errors import DOCUMENTED
from safla.server.guard import SIGN_IN
from safla.server.shapes import Body

STATIC = Path(__file__).parents[1] / "static"
PATHS = ("/", "/overview", "/changes", "/answers", "/answers/{id}")

router = APIRouter(responses=DOCUMENTED)


class SignIn(Body):
    key: str


async def page(request: Request) -> Response:
    if access_of(request).is_signed_in(request):
        return FileResponse(STATIC / "index.html")
    return FileResponse(STATIC / "sign-in.html", 401, {"WWW-Authenticate": "Bearer"})


for path in PATHS:
    router.add_api_route(path, page, include_in_schema=False)


@router.post(SIGN_IN, status_code=204)
async def sign_in(given: SignIn, request: Request, response: Response) -> None:
    """Trade the review key for a cookie, which a browser then sends in its place."""
    access = access_of(request)
    # Behind a proxy, only the page's own origin shows that the browser uses TLS.
    uses_tls = request.headers.get("origin", str(request.url)).startswith("https:")
    response.set_cookie(
        access.cookie, access.sign_in(given.key), SIGN_IN_SECONDS, secure=uses_tls, httponly=True, samesite="lax"
    )


@router.delete(SIGN_IN, status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    """Have the browser drop that cookie."""
    response.delete_cookie(access_of(request).cookie)
