"""Each client, installed in a fresh project outside the checkout as its page in docs/ says."""

import json
import shutil
import tomllib
from pathlib import Path

from tests.packaging.installing import LOCK, UV, build, install, run
from tests.support.manual import ROOT

DRIVERS = Path(__file__).parent / "drivers"
NPM_INSTALL = ["npm", "install", "--prefer-offline", "--no-audit", "--no-fund", "--ignore-scripts"]
GO_MODULE = "turnkeeper.invalid/turnkeeper"


def python(folder):
    """`turnkeeper-client` alone, on the lowest versions that it declares."""
    client = ROOT / "clients/python"
    lowest = [
        "--resolution=lowest-direct",
        *tomllib.loads((client / "pyproject.toml").read_text())["project"]["dependencies"],
    ]
    # The generator's Python is one that the oldest grpcio has wheels for.
    programs = install(
        build(client, "wheel", folder), folder, *lowest, python=ROOT / ".tools/generator/bin/python"
    )
    # Apart, so that only the test of traces sees it and its dependencies.
    apart = ["--python", programs / "python", "--target", folder / "tracing", "--constraints", LOCK]
    run(UV, "pip", "install", *apart, "opentelemetry-api")
    shutil.copy(DRIVERS / "driver.py", folder)


def typescript(folder):
    client = ROOT / "clients/typescript"
    source = shutil.copytree(client, folder / "source", ignore=shutil.ignore_patterns("node_modules", "dist"))
    (source / "node_modules").symlink_to(client / "node_modules")
    tarball = run("npm", "pack", "--silent", "--pack-destination", folder, cwd=source).strip()
    shutil.rmtree(source)

    tools = json.loads((client / "package.json").read_text())["devDependencies"]
    wanted = {name: tools[name] for name in ("typescript", "@types/node")}
    wanted["@opentelemetry/context-async-hooks"] = "2.0.1"
    (folder / "package.json").write_text(json.dumps({"type": "module", "devDependencies": wanted}))
    run(*NPM_INSTALL, f"./{tarball}", cwd=folder)
    shutil.copy(DRIVERS / "driver.ts", folder)
    compile_typescript(folder / "driver.ts")


def compile_typescript(source):
    options = ["--strict", "--target", "es2022", "--module", "nodenext", "--types", "node"]
    run("npx", "--no", "--", "tsc", *options, source.name, cwd=source.parent)
    return source.with_suffix(".js")


def go(folder):
    shutil.copytree(ROOT / "clients/go", folder / "client")
    project = folder / "project"
    project.mkdir()
    shutil.copy(DRIVERS / "driver.go", project)
    for command in (
        ["mod", "init", "driver"],
        ["mod", "edit", f"-require={GO_MODULE}@v0.0.0", f"-replace={GO_MODULE}=../client"],
        ["mod", "tidy"],
        ["vet", "."],
        ["build", "-o", "../driver", "."],
    ):
        run("go", *command, cwd=project)
