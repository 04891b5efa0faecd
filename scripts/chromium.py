"""Find the machine's Chromium. Run as a script, install Debian's if there is none and that is allowed."""

import os
import shutil
import subprocess
import sys

# With these it calls no host of its own.
ARGUMENTS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
_NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def find() -> str | None:
    return next(filter(None, map(shutil.which, _NAMES)), None)


def _install() -> None:
    if os.geteuid() == 0 and shutil.which("apt-get"):
        print("Installing Chromium, for the console's tests.", file=sys.stderr)
        environment = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
        for command in ["update"], ["install", "--yes", "--no-install-recommends", "chromium"]:
            subprocess.run(["apt-get", "-qq", *command], env=environment, stdout=subprocess.DEVNULL)
    if not find():
        print(
            "There is no Chromium on the PATH, so the console's browser tests are skipped.", file=sys.stderr
        )


if __name__ == "__main__" and not find():
    _install()
