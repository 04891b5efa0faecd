"""The templates, and all that they may call. Every value is escaped."""

import functools

import jinja2

from . import wording
from .excerpts import excerpt
from .visit import Page, Visit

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
    duration=wording.duration,
    excerpt=excerpt,
    instant=wording.instant,
    pieces=wording.pieces,
    size=wording.size,
    word=wording.word,
)


@functools.cache
def frame() -> str:
    return _TEMPLATES.get_template("frame.html").render()


def page(page: Page, visit: Visit | None) -> str:
    return _TEMPLATES.get_template(page.template).render(page.values, visit=visit)
