"""The HTTP gate: a reverse proxy to one upstream, through which each mutation is an effect."""

from turnkeeper.gates import require

require("aiohttp", "http")
