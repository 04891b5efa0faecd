"""Building and installing as a user would, away from the checkout and its environment."""

import os
import subprocess
import sys

from tests.support.manual import ROOT

UV = ROOT / ".tools" / "uv"
LOCK = ROOT / "requirements" / "dev.txt"
CLEAN_ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("TURNKEEPER_", "PYTHON", "VIRTUAL_ENV", "GIT_DIR", "GIT_INDEX", "GIT_WORK"))
}


def run(*command, cwd="/", env=CLEAN_ENVIRONMENT):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout


def build(project, kind, folder):
    run(UV, "build", f"--{kind}", "--python", sys.executable, "--out-dir", folder / kind, project)
    (artifact,) = (folder / kind).glob("turnkeeper*")
    return artifact


def install(requirement, folder, *options, python=sys.executable):
    """Install into a new environment, and return its folder of programs."""
    run(UV, "venv", "--python", python, folder / "venv")
    run(UV, "pip", "install", "--python", folder / "venv", *options, requirement)
    return folder / "venv" / "bin"
