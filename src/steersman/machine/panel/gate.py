"""Who may ask: only a page that knows the token, and that the panel itself has served."""

import re
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # at any port, since `ssh -L` may bring another
EMPTY = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds its rules to an empty style element
POLICY = (
    f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY}; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cache-Control": "no-store",
}


def gate(token: str) -> Middleware:
    """The token is the first part of each path. A cookie would go to every other server on this host too."""

    @web.middleware
    async def admit(request: web.Request, handler: Handler) -> web.StreamResponse:
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not OWN_HOST.fullmatch(host):  # another site may have made its own name point here
            raise web.HTTPForbidden(text="Open the panel at 127.0.0.1 or localhost. From another host, use ssh -L.")
        only_looks = request.method in ("GET", "HEAD") and "Upgrade" not in request.headers
        if origin != f"http://{host}" and not (origin is None and only_looks):
            raise web.HTTPForbidden(text="The panel answers only its own page.")
        given = request.rel_url.raw_path.removeprefix("/").partition("/")[0]
        if not secrets.compare_digest(given.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="This is not the run's token. Open the whole address that the run printed.")
        return await handler(request)

    return admit


async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(HEADERS)
