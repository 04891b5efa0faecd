"""How a gate says no: with a reason, a sentence for a person or a model, and an event in the log."""

from __future__ import annotations

from turnkeeper import Refused, TurnkeeperError, Unavailable

# How long a gate goes on trying a server that is away, and how long it waits for one that is silent.
PATIENCE_SECONDS = 2.0
SILENCE_SECONDS = 10.0

_LOGGED_BY_THE_SERVER = ("STALE_TOKEN", "TARGET_HELD", "FORBIDDEN")


class GateRefused(TurnkeeperError):
    """The call did not reach the resource. `reason` is one of the server's, or of the gate's own."""

    def __init__(self, reason: str, message: str, target: str = "") -> None:
        super().__init__(message)
        self.reason, self.message, self.target = reason, message, target

    @classmethod
    def of(cls, refusal: Refused, target: str = "") -> GateRefused:
        if isinstance(refusal, Unavailable):
            message = f"Turnkeeper cannot vouch for the token, so nothing was changed. {refusal.message}"
            return cls("UNAVAILABLE", message, target)
        # The target may be the very thing that the server cannot take.
        return cls(refusal.reason, refusal.message, "" if refusal.ids.get("field") else target)

    @property
    def logged(self) -> bool:
        return self.reason in _LOGGED_BY_THE_SERVER

    @property
    def names_a_run(self) -> bool:
        """Whether its event can be filed under the caller's token."""
        return self.reason not in ("NO_TOKEN", "BAD_TOKEN")

    def __str__(self) -> str:
        return f"refused ({self.reason}): {self.message}"


def silence() -> Unavailable:
    return Unavailable(f"The server has not answered for {SILENCE_SECONDS:g} seconds.")
