"""What must be true of the workers' histories. Each check yields a sentence for each violation."""

import json
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import turnkeeper
from turnkeeper.v1 import types_pb2 as pb

from .resource import Resource
from .worker import TERM_SECONDS

Entry = dict[str, Any]

_NEVER = 2**62
_TERM = int(TERM_SECONDS * 1e9)


def read(paths: Iterable[Path]) -> list[Entry]:
    lines = (line for path in paths if path.exists() for line in path.read_text().splitlines(keepends=True))
    return [json.loads(line) for line in lines if line.endswith("\n")]


def turns(history: list[Entry]) -> int:
    return sum(entry["kind"] in ("complete", "answered") for entry in history)


def _runs(history: list[Entry]) -> Iterable[list[Entry]]:
    """The entries of each holder's run, its `take` first."""
    runs = defaultdict(list)
    for entry in history:
        if "run" in entry:
            runs[entry["namespace"], entry["run"]].append(entry)
    return runs.values()


def _operations(run: list[Entry]) -> Iterator[Entry]:
    """A run that was not seen to complete has let go at some unseen time. That is no sooner than its last
    renewal allows, or than it tried to complete. A hold that ended earlier was taken from a live holder.
    """
    for entry in run:
        if entry["kind"] not in ("stopping", "completing"):
            yield entry | {"kind": "accepted"} if entry["kind"] == "renewed" else entry
    called = {entry["kind"]: entry["called"] for entry in run}
    if "stopping" in called and "stop" not in called:
        yield run[0] | {"kind": "stop", "called": called["stopping"], "returned": _NEVER}
    if "complete" not in called:
        soonest = min(called.get("renewed", called["take"]) + _TERM, called.get("completing", _NEVER))
        yield run[0] | {"kind": "lapse", "called": soonest, "returned": _NEVER}


def holds_are_linearizable(history: list[Entry]) -> Iterator[str]:
    targets: defaultdict[str, list[Entry]] = defaultdict(list)
    for run in _runs(history):
        targets[run[0]["target"]] += _operations(run)
    checker = Path(__file__).with_name("linearizable")
    verdicts = subprocess.check_output(["go", "run", "."], cwd=checker, input=json.dumps(targets), text=True)
    for target, verdict in json.loads(verdicts).items():
        yield f"not linearizable: the holds on {target} (Porcupine says {verdict})"


def no_stale_token_is_accepted(history: list[Entry]) -> Iterator[str]:
    """A token is stale once it was refused, its run was stopped or completed, or a higher fence was given."""
    takes: defaultdict[str, list[Entry]] = defaultdict(list)
    for run in sorted(_runs(history), key=lambda run: -run[0]["fence"]):
        later = takes[run[0]["target"]]
        ends = [entry["returned"] for entry in run if entry["kind"] in ("refused", "stop", "complete")]
        stale_from = min(ends + [take["returned"] for take in later[-10:]], default=_NEVER)
        later.append(run[0])
        for entry in run:
            if entry["kind"] in ("accepted", "renewed") and entry["called"] > stale_from:
                yield f"stale token accepted: run {entry['run']} in {entry['namespace']}"


def no_effect_is_repeated(resource: Resource) -> Iterator[str]:
    for key, count in resource.payments.items():
        if count > 1:
            yield f"effect repeated: {key} was paid {count} times"


def no_update_is_lost(resource: Resource) -> Iterator[str]:
    for target, writes in resource.writes.items():
        if writes != resource.values[target]:
            yield f"update lost: {target} took {writes} increments, and stands at {resource.values[target]}"


async def nothing_acknowledged_is_lost(
    history: list[Entry], resource: Resource, keeper: turnkeeper.Keeper
) -> list[str]:
    """For one namespace, while workers still serve it."""
    violations = []
    sends = defaultdict(list)
    for entry in history:
        if "key" in entry:
            sends[entry["key"]].append(entry)
    for key, entries in sends.items():
        try:
            receipt = await keeper.wait(entries[0]["dispatch"], timeout=60)
        except turnkeeper.NotFound:
            violations.append(f"lost: the send of {key}")
            continue
        result = receipt.outcome.text if receipt.outcome and receipt.state == "completed" else None
        if len({entry["dispatch"] for entry in entries}) > 1:
            violations.append(f"not folded: {key} became several dispatches")
        if result is None or any(entry.get("result", result) != result for entry in entries):
            violations.append(f"lost: the outcome of {key}, which is now {receipt.state} with {result!r}")
        if result == "paid" and not resource.payments[key]:
            violations.append(f"lost: the payment of {key}")
    for run in _runs(history):
        try:
            state = (await keeper.wait(run[0]["dispatch"], until="stored")).proto.state
        except turnkeeper.NotFound:
            violations.append(f"lost: the grant of {run[0]['run']}")
            continue
        if any(entry["kind"] == "complete" for entry in run) and state != pb.DISPATCH_STATE_COMPLETED:
            violations.append(f"lost: the completion of {run[0]['run']}")
    return violations
