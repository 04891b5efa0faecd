"""The templates, and all that they may call. Every value is escaped."""

import functools
from collections.abc import Iterable

import jinja2

from turnkeeper.v1 import types_pb2 as pb
from turnkeeper.v1 import views_pb2

from . import wording
from .excerpts import excerpt
from .visit import Page, Visit


def _distinct(blockers: Iterable[pb.Blocker]) -> Iterable[pb.Blocker]:
    """One run may be in the way as session, slot and target at once. A list says so once."""
    first: dict[object, pb.Blocker] = {}
    for blocker in blockers:
        first.setdefault(tuple(blocker.dispatches) or blocker.kind, blocker)
    return first.values()


def _is_parked(dispatch: views_pb2.Dispatch) -> bool:
    """Itself, and not work that it caused."""
    receipt = dispatch.receipt
    return any(
        b.kind == pb.BLOCKER_KIND_PARKED and receipt.dispatch in b.dispatches for b in receipt.blockers
    )


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__ or ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    clock=wording.clock,
    count=wording.count,
    dispatch_of=wording.dispatch_of,
    distinct=_distinct,
    duration=wording.duration,
    excerpt=excerpt,
    instant=wording.instant,
    pieces=wording.pieces,
    size=wording.size,
    word=wording.word,
)
_TEMPLATES.tests.update(parked=_is_parked)


def compile_all() -> None:
    for name in _TEMPLATES.list_templates():
        _TEMPLATES.get_template(name)


@functools.cache
def frame() -> str:
    return _TEMPLATES.get_template("frame.html").render()


def page(page: Page, visit: Visit | None) -> str:
    return _TEMPLATES.get_template(page.template).render(page.values, visit=visit)
