"""The peers' versions, and their installation into .tools/bench/. Each is installed once."""

import hashlib
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import click

from bench.processes import ROOT, Command

ETCD = "3.7.5"
RESTATE = "1.8.1"
TEMPORAL = "1.7.0"
DBOS = "3.9.0"
# Each peer's client has its own environment, so that it picks its own grpcio and protobuf.
CLIENTS = {
    "etcd": ["aetcd==1.0.0"],
    "restate": ["restate-sdk==1.5.5", "granian==3.0.0", "aiohttp==3.14.5"],
    "dbos": [f"dbos=={DBOS}"],
    "temporal": ["temporalio==1.38.0"],
}

TOOLS = ROOT / ".tools"


def python_for(peer: str) -> Path:
    """An interpreter with the peer's client, and with the same Python and event loop as ours."""
    uv, packages = TOOLS / "uv", [*CLIENTS[peer], f"uvloop=={version('uvloop')}"]
    folder = _installed(
        f"{peer}-client",
        [uv, "venv", "--quiet", "--no-project", "--python", sys.executable, "venv"],
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", "venv", *packages],
    )
    return folder / "venv/bin/python"


def etcd() -> Path:
    # `go install` refuses this module because of its replace directives, so it is built as a dependency.
    module = "go.etcd.io/etcd/server/v3"
    folder = _installed(
        "etcd",
        ["go", "mod", "init", "peer"],
        ["go", "get", f"{module}@v{ETCD}"],
        ["go", "build", "-o", "etcd", module],
    )
    return folder / "etcd"


def restate() -> Path:
    # The package's only install script reports the installation to its makers.
    install = ["npm", "install", "--prefix=.", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder = _installed("restate", [*install, f"@restatedev/restate-server@{RESTATE}"])
    [binary] = folder.glob("node_modules/@restatedev/restate-server-*/bin/restate-server")
    return binary


def temporal() -> Path:
    if found := shutil.which("temporal"):
        return Path(found)
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix=./env", "--channel=conda-forge"]
    return _installed("temporal", [*create, f"temporalio-cli={TEMPORAL}"]) / "env/bin/temporal"


def _installed(name: str, *steps: Command) -> Path:
    """Run the steps in an empty folder, unless these very steps have already succeeded there."""
    folder = TOOLS / "bench" / name
    stamp = folder / f".installed-{hashlib.sha256(repr(steps).encode()).hexdigest()[:12]}"
    if stamp.exists():
        return folder
    if missing := [step[0] for step in steps if not shutil.which(step[0])]:
        raise click.ClickException(
            f"Installing {name} needs {missing[0]}. Install that, or leave the peer out with --systems."
        )
    click.echo(f"Installing {name} in {folder}", err=True)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for step in steps:
        done = subprocess.run(step, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise click.ClickException(f"Installing {name} failed:\n{done.stdout}{done.stderr}")
    stamp.touch()
    return folder
