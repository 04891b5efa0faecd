"""Who is calling, and in which namespace."""

import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from turnkeeper.v1 import types_pb2 as pb

from ..core import tokens
from ..core.refusals import Refusal, quoted
from ..core.state import Caller
from ..store import namespaces

_LOCAL = Caller("local", "operator")
_NOBODY = Caller("", "run")


@dataclass(frozen=True, slots=True)
class Access:
    caller: Caller
    # Empty for one who has shown nothing, and must have a token in each request.
    namespace: str
    # It may name any namespace.
    roaming: bool = False


def local_key(home: Path) -> str:
    """The key in the home, made at first start so that only its owner can ever read it."""
    path = home / "key"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        draft = path.with_name(f"key.{os.getpid()}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(f"tkk_{secrets.token_urlsafe(32)}\n")
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, path)
        except FileExistsError:
            pass  # Another server on this home was first, and its key stands.
        finally:
            draft.unlink()
    return path.read_text(encoding="utf-8-sig").strip()


def no_key() -> Refusal:
    return Refusal(
        pb.REASON_BAD_KEY,
        "This call has no key of this server's. Set TURNKEEPER_KEY, or TURNKEEPER_HOME to the server's home; "
        "over plain gRPC, send the metadata `authorization: Bearer KEY`.",
    )


class Keys:
    def __init__(self, local: str) -> None:
        self._local = sha256(local.encode()).digest()

    async def admit(self, metadata: Iterable[tuple[str, str | bytes]]) -> Access:
        given = {name: value.strip() for name, value in metadata if isinstance(value, str)}
        scheme, _, bearer = given.get("authorization", "").partition(" ")
        bearer = bearer.strip()
        if not scheme:
            return Access(_NOBODY, "", roaming=True)
        if scheme.lower() != "bearer" or not bearer:
            raise no_key()
        if bearer.startswith(tokens.PREFIX):
            return Access(Caller("", "run", token=bearer), tokens.namespace_of(bearer) or "?")
        if not secrets.compare_digest(sha256(bearer.encode()).digest(), self._local):
            raise no_key()
        return Access(
            _LOCAL, given.get("turnkeeper-namespace", "").lower() or namespaces.DEFAULT, roaming=True
        )


def no_namespace(name: str) -> Refusal:
    return Refusal(
        pb.REASON_NOT_FOUND,
        f"There is no namespace {quoted(name)}. Check TURNKEEPER_NAMESPACE, or ask an operator to create it.",
    )
