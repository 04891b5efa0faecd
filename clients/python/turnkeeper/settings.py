"""Where a client finds its server, namespace and key when it is not told."""

import os
from pathlib import Path

DEFAULT_ADDRESS = "127.0.0.1:7411"


def home() -> Path:
    """The folder that holds the local server's data and its key."""
    if named := os.environ.get("TURNKEEPER_HOME"):
        return Path(named).expanduser()
    import platformdirs  # Late, because commands that are given a home must start quickly.

    return Path(platformdirs.user_data_dir("turnkeeper"))
