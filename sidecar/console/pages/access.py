"""Who may use the console. Cookies are signed with the token, so a new token signs everyone out."""

import hmac
import secrets
from urllib.parse import quote, unquote

SIGNED_IN_SECONDS = 7 * 86400
_TICKET_SECONDS = 300


class Access:
    def __init__(self, token: str) -> None:
        self.token = token
        self._tickets: dict[str, float] = {}

    def ticket(self, now: float) -> str:
        """Signs in once, for a link that others could read in a list of processes."""
        ticket = secrets.token_urlsafe()
        self._tickets[ticket] = now + _TICKET_SECONDS
        return ticket

    def admits(self, offered: str, now: float) -> bool:
        return same(offered.strip(), self.token) or self._tickets.pop(offered, 0) > now

    def cookie_for(self, name: str, now: float) -> str:
        claim = f"{int(now) + SIGNED_IN_SECONDS}:{secrets.token_hex(8)}:{quote(name, safe='')}"
        return f"{claim}:{self._sign('cookie', claim)}"

    def name_in(self, cookie: str, now: float) -> str | None:
        """None unless the cookie is ours and still good."""
        claim, _, signature = cookie.rpartition(":")
        if not same(signature, self._sign("cookie", claim)):
            return None
        expires, _, name = claim.split(":")
        return unquote(name) if int(expires) > now else None

    def csrf_token(self, cookie: str) -> str:
        return self._sign("csrf", cookie)

    def _sign(self, purpose: str, text: str) -> str:
        return hmac.new(_bytes(self.token), _bytes(f"{purpose} {text}"), "sha256").hexdigest()


def same(offered: str, secret: str) -> bool:
    return hmac.compare_digest(_bytes(offered), _bytes(secret))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
