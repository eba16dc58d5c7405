"""Who may talk to the studio: only a page of its own, on this computer, with the token."""

import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

STATIC = "/static"
#: The host names that are accepted. Any port is accepted, because a tunnel may change it.
_HOSTS = {"127.0.0.1", "localhost", "::1"}
_MAX_BODY_BYTES = 8 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; "
    "style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def guard(
    token: str, request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Refuse any request that is not allowed, and add the security headers to every response.

    The token is never put in a cookie, because the browser would send that to every local port.
    """
    refusal = _refusal(token, request)
    response = PlainTextResponse(refusal, 403) if refusal else await answer(request)
    response.headers.update(_HEADERS)
    return response


def _refusal(token: str, request: Request) -> str | None:
    host, given = request.headers.get("host", ""), request.query_params.get("token", "")
    try:
        is_local = urlsplit(f"//{host}").hostname in _HOSTS and "@" not in host
    except ValueError:
        is_local = False
    if not is_local or request.headers.get("origin", f"http://{host}") != f"http://{host}":
        return "The studio answers only its own page, at 127.0.0.1."
    is_public = request.url.path.startswith(f"{STATIC}/")
    if not (is_public or secrets.compare_digest(given.encode(), token.encode())):
        return "Open the address that tissuefit studio printed. Each launch has a new one."
    if int(request.headers.get("content-length", 0)) > _MAX_BODY_BYTES:
        return "That stroke is too long. Draw it in parts."
    return None
