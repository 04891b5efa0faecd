"""The features that are timed through each interface that has them.

A feature plays one round: it sets up, makes its one `call`, which alone is timed, and checks the answer.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from bench.scene import AWAY, BRANCH, ECHO, MESSAGE, Scene
from turnkeeper.v1 import types_pb2

Call = Callable[..., Any]
Play = Callable[[Scene, int, Call], None]


@dataclass(frozen=True)
class Feature:
    name: str
    # The method of an interface that has this feature.
    verb: str
    play: Play
    # What grows with the scene, and how many of them is usual.
    unit: str = ""
    size: int = 0


def _leave(scene: Scene, size: int, call: Call) -> None:
    assert scene.keeper.cancel(call(AWAY, MESSAGE)).count == 1


def _ask(scene: Scene, size: int, call: Call) -> None:
    assert call("x" * size).count("x") >= size


def _wait(scene: Scene, size: int, call: Call) -> None:
    assert call(scene.keeper.ask(ECHO, "x" * size).dispatch).count("x") >= size


def _effect(scene: Scene, size: int, call: Call) -> None:
    assert call(scene.fresh("effect"), "x" * size) == "x" * size


def _cancel(scene: Scene, size: int, call: Call) -> None:
    root = scene.run.send(BRANCH, str(size), reply="none")
    while scene.keeper.get_dispatch(root).receipt.state != types_pb2.DISPATCH_STATE_WAITING:
        time.sleep(0.005)
    call(root.dispatch)
    [child] = scene.keeper.dispatches(parent=root.dispatch, limit=1)
    assert child.receipt.state == types_pb2.DISPATCH_STATE_CANCELLED


def _finds(text: str, *arguments: object) -> Play:
    def play(scene: Scene, size: int, call: Call) -> None:
        assert text in str(call(*arguments))

    return play


def _counts(scene: Scene, size: int, call: Call) -> None:
    assert call(size) == size


def _log_of(scene: Scene, size: int, call: Call) -> None:
    assert "agent=billing" in call("billing", size)


def _inbox(scene: Scene, size: int, call: Call) -> None:
    note = scene.keeper.send(scene.run.agent, MESSAGE, session=scene.run.session, if_busy="steer")
    assert note.dispatch in call()
    scene.keeper.cancel(note)


def _page(path: str) -> Play:
    return lambda scene, size, call: call(path.format_map({k: quote(v) for k, v in scene.ids.items()}))


_PAGES = {
    "Now": "/",
    "an agent": f"/agent?name={AWAY}",
    "sessions": "/sessions",
    "sessions of an agent": "/sessions?agent=agent-0",
    "a session": "/sessions/{old_session}",
    "unfinished dispatches": "/dispatches",
    "failed dispatches": "/dispatches?show=unsuccessful",
    "a dispatch with many calls": "/dispatches/{tree}",
    "unknown effects": "/effects",
    "refusals": "/refusals",
    "timeline": "/timeline",
    "timeline, far back": "/timeline?before={halfway}",
    "timeline of a session": "/timeline?session={old_session}",
    "a tree": "/trees/{tree}",
    "a target": "/target?name=git:/srv/agent-0",
    "search for a work key": "/search?q=job-7",
    "search for a target": "/search?q=git:/srv/agent-0",
    "search for part of a name": "/search?q=illin",
    "search for nothing": "/search?q=no-such-thing",
    "send": "/send",
    "cancel a tree": "/cancel?id={tree}&tree=1",
    "close a session": "/close?id={busy_session}",
    "resolve": "/resolve?effect={effect}",
}

FEATURES = (
    Feature("send", "send", _leave),
    Feature("spawn", "spawn", _leave),
    Feature("ask", "ask", _ask, "bytes", 1_000),
    Feature("ask, large", "ask", _ask, "bytes", 100_000),
    Feature("wait", "wait", _wait, "bytes", 10_000),
    Feature("enter", "enter", lambda scene, size, call: call(scene.fresh("guest"))),
    Feature("effect", "effect", _effect, "bytes", 10_000),
    Feature("check", "check", _finds("caller")),
    Feature("cancel a tree", "cancel", _cancel, "children", 50),
    Feature("ps", "ps", _finds("agent-0")),
    Feature("inbox", "inbox", _inbox),
    Feature("why", "why", _finds("agent-0", "job-0")),
    Feature("log", "log", _counts, "events", 500),
    Feature("log of one agent", "log_of", _log_of, "events read", 5_000),
    Feature("mutate", "mutate", _counts, "bytes", 1_000),
    Feature("mutate, large", "mutate", _counts, "bytes", 1_000_000),
    Feature("read", "read", _counts, "bytes", 100_000),
    Feature("commit", "commit", lambda scene, size, call: call()),
    Feature("make tags", "tag", _counts, "tags", 10),
    Feature("pack refs", "pack", _counts, "tags", 5),
    *(Feature(f"page: {name}", "page", _page(path)) for name, path in _PAGES.items()),
)
