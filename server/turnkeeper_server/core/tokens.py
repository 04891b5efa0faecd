"""Tokens: a run's id, signed with the namespace's secret. Nothing about them is stored."""

from hashlib import blake2b
from hmac import compare_digest

from turnkeeper.v1 import types_pb2 as pb

from .refusals import Refusal

PREFIX = "tkt:"
# Tokens that were just given out are known without signing them again.
_RECENT = 4_096


def namespace_of(token: str) -> str:
    """The namespace that a token claims to be from."""
    parts = token.split(":", 2)
    return parts[1] if len(parts) == 3 else ""


def bad_token() -> Refusal:
    return Refusal(
        pb.REASON_BAD_TOKEN,
        "This is not a token that this server gave out here. Pass the run's token exactly as you got it.",
    )


class Tokens:
    def __init__(self, namespace: str, secret: bytes) -> None:
        self._prefix = f"{PREFIX}{namespace}:"
        self._keyed = blake2b(key=secret, digest_size=16)
        self._recent: dict[str, str] = {}
        # Tells this namespace's traces and idempotency keys from those of any other.
        # A restored namespace has a new secret, with its former tag after the first 32 bytes.
        self.tag = secret[32:].hex() or self._sign("tag")[:16]

    def _sign(self, text: str) -> str:
        digest = self._keyed.copy()
        digest.update(text.encode())
        return digest.hexdigest()

    def of(self, run: str) -> str:
        if len(self._recent) >= _RECENT:
            self._recent.clear()
        token = f"{self._prefix}{run}:{self._sign(run)}"
        self._recent[token] = run
        return token

    def forget(self, token: str) -> None:
        self._recent.pop(token, None)

    def run_of(self, token: str) -> str:
        """The id of the run that a token names, live or not."""
        if known := self._recent.get(token):
            return known
        run, _, signature = token.strip().removeprefix(self._prefix).partition(":")
        if not (signature.isascii() and compare_digest(signature, self._sign(run))):
            raise bad_token()
        return run

    def lease_id(self, secret_id: str) -> str:
        """A lease's id in the log. It does not reveal the worker's own id, which yields tokens."""
        return "l_" + self._sign(f"lease:{secret_id}")[:16]
