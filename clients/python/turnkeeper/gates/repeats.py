"""The repeat rule of both proxies: which call is a retry, and which is meant to run again.

A dispatch's identical calls are numbered, and each number is one effect. A run stays on a number until
it has been handed that effect's answer. All else is the server's rule for effects: an open or unknown
one is not run again, a failed one may be, and a later attempt, counting from 1, meets the stored answers.
"""

from __future__ import annotations

import asyncio
import hashlib
import logging
import secrets
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from turnkeeper import AdoptedRun, Body, BodyMissing, Effect, Keeper, Refused, Unavailable
from turnkeeper.gates.refusals import PATIENCE_SECONDS, GateRefused
from turnkeeper.gates.witness import answered
from turnkeeper.v1.keeper_pb2 import BeginEffectRequest

log = logging.getLogger("turnkeeper")

STORED_BYTES = 1 << 20
# Forgetting is as safe as a restart: see `_recall`.
_REMEMBERED = 100_000
_STORED_TYPE = "text/x-turnkeeper-answer"


@dataclass(frozen=True)
class Mutation:
    token: str
    # For the effect's key, such as `http POST`. It is logged, so it holds no user content.
    name: str
    # Equal for identical calls, and only for them.
    digest: bytes
    # The effect is on the first. The run must hold them all.
    targets: Sequence[str]
    idempotency_key: str = ""


@dataclass(frozen=True)
class Result:
    """What came of forwarding a call."""

    state: Literal["succeeded", "failed", "unknown"]
    # At most STORED_BYTES, for retries and later attempts.
    stored: bytes


@dataclass
class _Series:
    """What one run has seen of its identical calls."""

    number: int = 1
    numbers_by_key: dict[str, int] = field(default_factory=dict)
    # Whether this process has had a verdict for it, and so knows what was delivered.
    known: bool = False
    # Kept until the server answers, so that an intent whose answer was lost is not taken for another's.
    request_id: str = ""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass
class Answer:
    """Say `delivered` once the caller has it. Until then, an identical call is a retry."""

    _series: _Series
    _number: int | None
    # Absent if the call was forwarded just now.
    replay: bytes | None = None
    # False if `replay` is what someone gave to `resolve`, or a sentence on why nothing is stored.
    verbatim: bool = True

    def delivered(self) -> None:
        if self._number == self._series.number:
            self._series.number += 1

    def dropped(self) -> None:
        """The caller turns out to have given up before the answer arrived."""
        if self._number == self._series.number - 1:
            self._series.number -= 1


Forward = Callable[[Effect], Awaitable[Result]]


class Repeats:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._series: OrderedDict[tuple[str, bytes], _Series] = OrderedDict()
        self._digests_by_key: OrderedDict[tuple[str, str], bytes] = OrderedDict()
        self._reports: set[asyncio.Task[None]] = set()

    async def once(self, call: Mutation, forward: Forward) -> Answer:
        """Call `forward` unless this is a retry or an earlier attempt's call. Raises `GateRefused`."""
        series, key = self._series_of(call), _fingerprint(call.idempotency_key)
        arrived_at = series.number  # Taken before the wait: a call that finds the first open is its retry.
        try:
            run = self._keeper.adopt(call.token)
            async with series.turn:
                number = series.numbers_by_key.get(key, arrived_at)
                if series.known:
                    effect = await self._begin(run, call, series, number)
                else:
                    number, effect = await self._recall(run, call, series)
                if key:
                    series.numbers_by_key[key] = number
                if effect.verdict != "proceed":
                    return _replay(call, series, number, effect)
                state = "failed"
                try:
                    await self._hold_the_rest(run, call, effect)
                    state = await self._forward(run, call, effect, forward)
                finally:
                    if state == "failed":  # Nothing happened, so the number goes to the next call.
                        series.numbers_by_key.pop(key, None)
                        self._digests_by_key.pop((call.token, key), None)
                return Answer(series, number if state == "succeeded" else None)
        except Refused as refusal:
            raise GateRefused.of(refusal, _target(call)) from None

    async def close(self) -> None:
        if self._reports:
            await asyncio.wait(self._reports, timeout=PATIENCE_SECONDS)

    def _series_of(self, call: Mutation) -> _Series:
        if key := _fingerprint(call.idempotency_key):
            if self._digests_by_key.setdefault((call.token, key), call.digest) != call.digest:
                message = "This run has used this idempotency key for another call. Give each call its own."
                raise GateRefused("KEY_REUSED", message)
            if len(self._digests_by_key) > _REMEMBERED:
                self._digests_by_key.popitem(last=False)
        series = self._series.setdefault((call.token, call.digest), _Series())
        self._series.move_to_end((call.token, call.digest))
        if len(self._series) > _REMEMBERED:
            self._series.popitem(last=False)
        return series

    async def _begin(self, run: AdoptedRun, call: Mutation, series: _Series, number: int) -> Effect:
        series.request_id = series.request_id or secrets.token_hex(12)
        request = BeginEffectRequest(
            key=f"{call.name} {call.digest.hex()[:24]} {number}",
            target=_target(call),
            digest=call.digest,
            request_id=series.request_id,
        )
        effect = Effect(await answered(run.call(request)))
        series.request_id = ""
        return effect

    async def _recall(self, run: AdoptedRun, call: Mutation, series: _Series) -> tuple[int, Effect]:
        """Begin a run's first call, unless the run made such calls through a gate that has since ended.

        Then nobody knows whether it got its last answer, so this call is a retry of that one.
        """
        number, mine = 1, dict[int, Effect]()
        while True:
            effect = await self._begin(run, call, series, number)
            _, _, marks = effect.output.content_type.partition(f"; run={_fingerprint(call.token)}; key=")
            if effect.verdict != "done" or not marks:
                break
            series.numbers_by_key[marks] = number
            mine[number] = effect
            number += 1
        series.known, series.number = True, number
        if not mine:
            return number, effect
        if effect.verdict == "proceed":
            await self._report(run, call, effect, Result("failed", b"Begun only to find the last answer."))
            series.number -= 1
        number = series.numbers_by_key.get(_fingerprint(call.idempotency_key), series.number)
        return number, mine.get(number, effect)

    async def _hold_the_rest(self, run: AdoptedRun, call: Mutation, effect: Effect) -> None:
        try:
            for target in call.targets[1:]:
                await answered(run.check(target, take=True))
        except Refused as refusal:
            await self._report(run, call, effect, Result("failed", refusal.message.encode()))
            raise

    async def _forward(self, run: AdoptedRun, call: Mutation, effect: Effect, forward: Forward) -> str:
        result = Result("unknown", b"The gate ended before the upstream answered.")
        try:
            result = await forward(effect)
        finally:
            await self._report(run, call, effect, result)
        return result.state

    async def _report(self, run: AdoptedRun, call: Mutation, effect: Effect, result: Result) -> None:
        """What has happened is told to the caller even in an outage, and to the server when it is back."""
        marks = f"run={_fingerprint(call.token)}; key={_fingerprint(call.idempotency_key) or 'none'}"
        output = Body.of(result.stored, f"{_STORED_TYPE}; {marks}")

        async def insist() -> None:
            while True:
                try:
                    await run.finish_effect(effect, result.state, output)
                except Unavailable:
                    continue
                except Refused as refusal:
                    log.warning("Effect %s could not be reported: %s", effect.id, refusal)
                return

        report = asyncio.create_task(insist())
        self._reports.add(report)
        report.add_done_callback(self._reports.discard)
        await asyncio.wait([report], timeout=PATIENCE_SECONDS)


def _replay(call: Mutation, series: _Series, number: int, effect: Effect) -> Answer:
    if effect.verdict != "done":
        raise GateRefused(effect.verdict.upper(), effect.message, _target(call))
    try:
        verbatim = effect.output.content_type.startswith(_STORED_TYPE)
        return Answer(series, number, effect.output.data, verbatim)
    except BodyMissing as missing:
        return Answer(series, number, f"This has been done. {missing}".encode(), verbatim=False)


def _target(call: Mutation) -> str:
    return call.targets[0] if call.targets else ""


def _fingerprint(text: str) -> str:
    return text and hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:24]
