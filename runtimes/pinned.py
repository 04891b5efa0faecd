"""The pinned, unmodified runtimes, each in an environment of its own that every checkout shares."""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from scripts.cache import CACHE, locked

_HERE = Path(__file__).parent
_CACHE = CACHE / "runtimes"
_NODE = "24.16.0"


def qwenpaw() -> Path:
    """Its program."""
    pins, uv = _HERE / "qwenpaw.txt", _HERE.parent / ".tools" / "uv"

    def install(folder: Path) -> None:
        _run(uv, "venv", "--quiet", "--no-project", "--python", "3.11", folder)
        _run(uv, "pip", "sync", "--quiet", "--compile-bytecode", "--python", folder, pins)

    return _cached("qwenpaw", pins.read_bytes(), install) / "bin" / "qwenpaw"


def openclaw() -> list[Path]:
    """Node, and its script."""
    pins, node = _HERE / "openclaw", _node()

    def install(folder: Path) -> None:
        shutil.copytree(pins, folder)
        path = f"{node.parent}{os.pathsep}{os.environ['PATH']}"
        _run("env", f"PATH={path}", "npm", "ci", "--silent", "--no-audit", "--no-fund", "--prefix", folder)

    folder = _cached("openclaw", (pins / "package-lock.json").read_bytes(), install)
    return [node, folder / "node_modules" / "openclaw" / "openclaw.mjs"]


def _node() -> Path:
    if own := shutil.which("node"):
        major, minor, _ = subprocess.check_output([own, "--version"], text=True).strip("v\n").split(".")
        if major == "24" and int(minor) >= 16:
            return Path(own)

    def install(folder: Path) -> None:
        if not (conda := shutil.which("micromamba") or shutil.which("conda")):
            sys.exit("OpenClaw needs Node 24, from 24.16 on. Put it on PATH, or micromamba to fetch it.")
        channel = ["--override-channels", "-c", "conda-forge"]
        _run(conda, "create", "-qy", "-p", folder, *channel, f"nodejs={_NODE}")

    return _cached("node", _NODE.encode(), install) / "bin" / "node"


def _cached(name: str, pins: bytes, install: Callable[[Path], None]) -> Path:
    folder = _CACHE / f"{name}-{hashlib.sha256(pins).hexdigest()[:12]}"
    with locked(name):
        if not (folder / ".installed").exists():
            print(f"Installing {name} in {folder}", flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            _CACHE.mkdir(exist_ok=True)
            install(folder)
            (folder / ".installed").touch()
    return folder


def _run(*command: str | Path) -> None:
    subprocess.run(["nice", *command], check=True)
