"""Who may use the server: the holder of its token, from its own page, under a name of this machine.

The token is in no cookie, as a browser sends a host's cookies to all of its ports, and so to other users' servers.
"""

import hmac
import re

from flask import Flask, Response, abort, request

# Any port will do, since an SSH tunnel may have another. A site that points its own name here sends that name.
_HOST = re.compile(r"(?:127\.0\.0\.1|localhost|\[::1\])(?::[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # The page's address holds the token.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _from_elsewhere() -> bool:
    """Tell whether the browser says that another page made the request. One on another port is "same-site"."""
    own = f"http://{request.headers['Host']}"
    site, origin = request.headers.get("Sec-Fetch-Site", "none"), request.headers.get("Origin", own)
    return site not in ("same-origin", "none") or origin != own


def _given_token() -> str:
    if request.authorization:
        return request.authorization.token or ""
    # A form cannot set a header, so it can change nothing even if its author has the address.
    return request.args.get("token", "") if request.method in ("GET", "HEAD") else ""


def guard(app: Flask, token: str) -> None:
    """Make an app refuse every request but those of its own page. Its static files hold no data and need no token."""

    @app.before_request
    def check() -> None:
        if not _HOST.fullmatch(request.headers.get("Host", "")):
            abort(403, "This server answers only at 127.0.0.1 or localhost. From another machine, use an SSH tunnel.")
        # The page itself is reached by a link, and holds no data.
        if request.endpoint != "page" and _from_elsewhere():
            abort(403, "Other pages may not use this server.")
        if request.endpoint != "static" and not hmac.compare_digest(_given_token().encode(), token.encode()):
            abort(403, "The token is missing or out of date. Open the whole address that fusion explore printed.")

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response
