"""The manual's chart: turns per second by system, for each load."""

from collections.abc import Mapping
from html import escape

_WIDTH, _LABELS, _BARS, _ROW = 640, 110, 460, 24


def bars(rates: Mapping[int, Mapping[str, float]]) -> str:
    """An SVG from each number of callers to each system's rate. All bars share one scale, from zero."""
    scale = _BARS / max(rate for systems in rates.values() for rate in systems.values())
    parts, y = [], 0
    for callers, systems in rates.items():
        y += _ROW + 8
        parts.append(
            f'<text x="16" y="{y}" font-weight="600">Guarded turns per second, {callers} at once</text>'
        )
        for name, rate in sorted(systems.items(), key=lambda item: -item[1]):
            y += _ROW
            colour, end = "#3b5bdb" if name == "turnkeeper" else "#adb5bd", _LABELS + rate * scale
            parts += (
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{rate * scale:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{end + 6:.0f}" y="{y}">{rate:,.0f}</text>',
            )
    frame = f'viewBox="0 0 {_WIDTH} {y + 18}" width="{_WIDTH}" font-family="sans-serif" font-size="14"'
    page = '<rect width="100%" height="100%" rx="8" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>', page, *parts, "</svg>\n"])
