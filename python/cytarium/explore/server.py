"""The explorer in a browser: a server on loopback that answers only its own page."""

import json
import secrets
import socket
from collections.abc import Callable

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from cytarium.explore.page import module, static
from cytarium.explore.session import Session

_LOOPBACK = "127.0.0.1"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def serve(session: Session, port: int, announce: Callable[[str], None]) -> None:
    """Serve until interrupted. `announce` gets the address, with its token, once it is open."""
    with socket.create_server((_LOOPBACK, port)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = listener.getsockname()[1], secrets.token_urlsafe(32)
        app = _guarded(_app(session, token), port, token)
        config = uvicorn.Config(app, log_level="error", ws="none", timeout_graceful_shutdown=1)
        announce(f"http://{_LOOPBACK}:{port}/?token={token}")
        uvicorn.Server(config).run([listener])


def _app(session: Session, token: str) -> Starlette:
    async def page(request: Request) -> Response:
        return HTMLResponse(static("index.html").replace("TOKEN", token), headers=_HEADERS)

    async def script(request: Request) -> Response:
        return Response(module("browser.js"), media_type="text/javascript", headers=_HEADERS)

    async def style(request: Request) -> Response:
        return Response(static("style.css"), media_type="text/css", headers=_HEADERS)

    async def message(request: Request) -> Response:
        """Answer with the length of the JSON, the JSON, and then any pixels."""
        try:
            asked = await request.json()
        except ValueError:
            return PlainTextResponse("The message is not JSON.", 400)
        answer, pixels = await run_in_threadpool(session.handle, asked)
        text = json.dumps(answer).encode()
        body = b"".join([len(text).to_bytes(4, "little"), text, pixels])
        return Response(body, media_type="application/octet-stream", headers=_HEADERS)

    files = [Route("/", page), Route("/explorer.js", script), Route("/style.css", style)]
    return Starlette(routes=[*files, Route("/message", message, methods=["POST"])])


def _guarded(app: ASGIApp, port: int, token: str) -> ASGIApp:
    hosts = {f"{_LOOPBACK}:{port}", f"localhost:{port}"}

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            request = Request(scope)
            host, given = request.headers.get("host"), request.query_params.get("token", "")
            own = host in hosts and request.headers.get("origin") in (None, f"http://{host}")
            if not own or not secrets.compare_digest(given.encode(), token.encode()):
                refusal = "Open the address that `cytarium explore` printed, with its token."
                return await PlainTextResponse(refusal, 403)(scope, receive, send)
        await app(scope, receive, send)

    return guard
