"""Who is signed in.

A browser never keeps a key. It trades one, or a link's code, for a ticket that means nothing to any other
program. The ticket travels in a header and not in a cookie, because a cookie of 127.0.0.1 goes to every port.
"""

import secrets
import time
from dataclasses import dataclass, field

_LINK_SECONDS = 24 * 3600
_TICKET_SECONDS = 7 * 24 * 3600
_MOST_TICKETS = 1000

# None stands for the key that the SDK finds by itself.
Key = str | None


class NotSignedIn(Exception):
    pass


@dataclass
class SignIns:
    """Each secret with its key and the time at which it lapses. Plain data, to pass between processes."""

    codes: dict[str, tuple[Key, float]] = field(default_factory=dict)
    tickets: dict[str, tuple[Key, float]] = field(default_factory=dict)

    def link(self, address: str, key: Key) -> str:
        """Works once. Its code is in the fragment, which no request line and no Referer holds."""
        code = secrets.token_urlsafe(18)
        self.codes[code] = key, time.time() + _LINK_SECONDS
        return f"http://{address}/#sign-in={code}"

    def redeem(self, code: str) -> str:
        key, lapses = self.codes.pop(code, (None, 0))
        if lapses < time.time():
            raise NotSignedIn("That link has been used, or is too old. Sign in with a key instead.")
        return self.issue(key)

    def issue(self, key: Key) -> str:
        if len(self.tickets) >= _MOST_TICKETS:
            self.revoke(next(iter(self.tickets)))
        ticket = secrets.token_urlsafe(32)
        self.tickets[ticket] = key, time.time() + _TICKET_SECONDS
        return ticket

    def key_of(self, ticket: str) -> Key:
        key, lapses = self.tickets.get(ticket, (None, 0))
        if lapses < time.time():
            raise NotSignedIn("You are no longer signed in.")
        return key

    def revoke(self, ticket: str) -> None:
        self.tickets.pop(ticket, None)
