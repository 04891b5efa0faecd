"""Keeping a lease, from a thread of its own so that a blocked handler or event loop does not lose it."""

from __future__ import annotations

import functools
import os
import socket
import threading
import time
from typing import TYPE_CHECKING

from turnkeeper._errors import Internal, Refused, Unavailable
from turnkeeper._line import FOREVER, Retries
from turnkeeper.v1 import keeper_pb2

if TYPE_CHECKING:
    from collections.abc import Callable

    from turnkeeper._unary import UnaryLine

# The share of a term that is kept back for clock drift and for stopping handlers.
_MARGIN = 0.2

# Linux's monotonic clock stands still while a laptop sleeps. The server's does not.
lease_clock: Callable[[], float] = (
    functools.partial(time.clock_gettime, time.CLOCK_BOOTTIME)
    if hasattr(time, "CLOCK_BOOTTIME")
    else time.monotonic
)


def new_lease_id() -> str:
    return os.urandom(16).hex()


def process_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


class Lease:
    """Renews until it is dropped, refused or in doubt. The callbacks run on its thread.

    `renewal` gives each request, with a function that gets its answer or None. `lost` is called at most
    once: with the refusal, or with None when the lease has come into doubt.
    """

    def __init__(
        self,
        line: UnaryLine,
        renewal: Callable[[], tuple[keeper_pb2.RenewRequest, Callable[[keeper_pb2.Orders | None], None]]],
        lost: Callable[[Refused | None], None],
    ) -> None:
        self.trusted_until = 0.0
        self.term = 0.0
        self._line = line
        self._renewal = renewal
        self._lost = lost
        self._dropped = False
        self._hurry = threading.Event()

    def trusted(self) -> bool:
        return lease_clock() < self.trusted_until

    def keep(self, patience: float | None) -> None:
        """Start renewing. `patience` applies until the first answer."""
        threading.Thread(target=self._keep, args=[patience], name="turnkeeper-lease", daemon=True).start()

    def renew_now(self) -> None:
        self._hurry.set()

    def drop(self) -> None:
        self._dropped = True
        self._hurry.set()

    def _keep(self, patience: float | None) -> None:
        refusal = None
        try:
            self._renew_while_trusted(patience)
        except Refused as error:
            refusal = error
        except (RuntimeError, ValueError):
            if not self._dropped:  # The connection, or its event loop, was closed under us.
                self.trusted_until = 0.0
            return
        self.trusted_until = 0.0
        if not self._dropped:
            self._lost(refusal)

    def _renew_while_trusted(self, patience: float | None) -> None:
        retries = None
        while not self._dropped:
            self._hurry.clear()
            sent = lease_clock()
            left = self.trusted_until - sent if self.term else 30.0
            if left <= 0:
                return
            request, deliver = self._renewal()
            try:
                # Half, so that a hung connection leaves time to try another address.
                shared = len(self._line.endpoint.addresses) > 1
                answer = self._line.call_once(request, timeout=max(left / 2, 0.05) if shared else left)
            except (Unavailable, Internal) as error:
                deliver(None)
                if isinstance(error, Internal) and not self.term:
                    raise
                retries = retries or Retries(self._line, FOREVER if self.term else patience)
                pause = retries.pause(error)
                time.sleep(max(0, min(pause, self.trusted_until - lease_clock())) if self.term else pause)
                continue
            if self.term and not self.trusted():
                deliver(None)  # Code may have seen the doubt by now, so a late answer cannot lift it.
                return
            retries = None
            self.term = answer.term_seconds
            self.trusted_until = sent + self.term * (1 - _MARGIN)
            deliver(answer.orders)
            self._hurry.wait(max(0, sent + self.term / 3 - lease_clock()))
