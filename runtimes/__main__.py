"""Install the pinned runtimes, then run their tests in a network namespace that has only loopback."""

import os
import sys
from pathlib import Path

from runtimes import isolation, pinned

if sys.argv[1:2] == ["--isolated"]:
    import pytest

    isolation.raise_loopback()
    sys.exit(pytest.main(["-v", "--timeout=900", "-o", f"testpaths={Path(__file__).parent}", *sys.argv[2:]]))

enter = isolation.command()
pinned.qwenpaw()
pinned.openclaw()
os.execvp(enter[0], [*enter, sys.executable, "-m", "runtimes", "--isolated", *sys.argv[1:]])
