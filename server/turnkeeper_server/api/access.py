"""Who is calling, and in which namespace."""

import os
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from turnkeeper.v1 import types_pb2 as pb

from ..core import tokens
from ..core.refusals import Refusal, quoted
from ..core.state import Caller
from ..store import keys, namespaces
from ..writer.calls import try_again
from ..writer.writers import Writers

LOCAL_KEY_NAME = "local"

_FORWARDED = "turnkeeper-forwarded-bin"
_NOBODY = Caller("", "run")


@dataclass(frozen=True, slots=True)
class Access:
    caller: Caller
    # Empty for one who has shown nothing, and must have a token in each request.
    namespace: str
    # It may name any namespace.
    roaming: bool = False
    # Of its key, if that can be revoked.
    hash: bytes = b""
    # Another server let it in, and answers for it.
    forwarded: bool = False


def new_secret() -> str:
    return f"tkk_{secrets.token_urlsafe(32)}"


def hash_of(secret: str) -> bytes:
    """A secret is 256 random bits, so there are no guesses that a slow hash would have to slow down."""
    return sha256(secret.encode()).digest()


def forwarded_metadata(secret: str, access: Access) -> tuple[tuple[str, str | bytes], ...]:
    carried = msgspec.msgpack.encode(replace(access, hash=b"", forwarded=True))
    return ("authorization", f"Server {secret}"), (_FORWARDED, carried)


def local_key(home: Path) -> str:
    """The key in the home, made at first start so that only its owner can ever read it."""
    path = home / "key"
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        draft = path.with_name(f"key.{os.getpid()}")
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(new_secret() + "\n")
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
        "This call has no key of this server's, or a revoked one. "
        "Set TURNKEEPER_KEY, or TURNKEEPER_HOME to the server's home; "
        "over plain gRPC, send the metadata `authorization: Bearer KEY`.",
    )


def revoked() -> Refusal:
    return Refusal(pb.REASON_BAD_KEY, "This key has been revoked. Ask an operator for another.")


def behind() -> Refusal:
    return try_again(pb.REASON_UNAVAILABLE, "The server has lost its database.")


class Keys:
    """All good keys are in memory, so that a wrong one costs the database nothing."""

    def __init__(self, local: str) -> None:
        self._local = {hash_of(local): _access(keys.Key(keys.ALL, LOCAL_KEY_NAME, "operator", ()), b"")}
        self._good = self._local
        self._version = ""

    def __contains__(self, hash: bytes) -> bool:
        return hash in self._good

    async def follow(self, writers: Writers) -> bool:
        """Reads the keys if they have changed, and says whether they had."""
        version = writers.roll.keys_version
        if version == self._version:
            return False
        stored = await keys.good(writers.roll_database)
        self._good = {hash: _access(key, hash) for hash, key in stored.items()} | self._local
        self._version = version
        return True

    def admit(self, metadata: Iterable[tuple[str, str | bytes]], writers: Writers) -> Access:
        if writers.behind:
            raise behind()
        given: dict[str, Any] = dict(metadata)
        scheme, _, bearer = given.get("authorization", "").strip().partition(" ")
        scheme, bearer = scheme.lower(), bearer.strip()
        if not scheme:
            return Access(_NOBODY, "", roaming=True)
        if scheme == "server":
            return _forwarded(bearer, given.get(_FORWARDED), writers)
        if scheme != "bearer":
            raise no_key()
        if bearer.startswith(tokens.PREFIX):
            return Access(Caller("", "run", token=bearer), tokens.namespace_of(bearer) or "?")
        access = self._good.get(hash_of(bearer))
        if access is None:
            raise no_key()
        named = given.get("turnkeeper-namespace", "").strip().lower()
        if named in ("", access.namespace):
            return access
        if not access.roaming:
            raise Refusal(
                pb.REASON_FORBIDDEN,
                f"The key {quoted(access.caller.key_name)} is for namespace {access.namespace}, not "
                f"{quoted(named)}. Unset TURNKEEPER_NAMESPACE, or use a key for that one.",
            )
        return Access(access.caller, named, True, access.hash)


def _access(key: keys.Key, hash: bytes) -> Access:
    caller = Caller(key.name, key.role, frozenset(key.agents))
    return Access(caller, key.namespace or namespaces.DEFAULT, key.namespace == keys.ALL, hash)


def _forwarded(secret: str, carried: bytes | None, writers: Writers) -> Access:
    hash = hash_of(secret).hex()
    if not (carried and any(server.hash == hash for server in writers.roll.others.values())):
        writers.hurry()
        raise no_key()
    return msgspec.msgpack.decode(carried, type=Access)


def no_namespace(name: str) -> Refusal:
    return Refusal(
        pb.REASON_NOT_FOUND,
        f"There is no namespace {quoted(name)}. Check TURNKEEPER_NAMESPACE, or ask an operator to create it.",
    )
