"""Where a client finds its server, namespace and key when it is not told."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

DEFAULT_ADDRESS = "127.0.0.1:7411"


def home() -> Path:
    """The folder that holds the local server's data and its key."""
    from pathlib import Path

    return Path(_home())


def local_key() -> str:
    """The key that the local server made at its first start, or "" if there is none yet."""
    try:
        with open(os.path.join(_home(), "key"), encoding="utf-8-sig", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def _home() -> str:
    # Imports are late throughout, because commands such as `check` run once for every commit.
    if named := os.environ.get("TURNKEEPER_HOME"):
        return os.path.expanduser(named)
    import platformdirs

    return platformdirs.user_data_dir("turnkeeper")
