"""Build the Jaeger v2 that the tests of traces run, once for each machine, and print its path.

It is Jaeger's own command, storage and query service. Only its list of components is replaced by a
shorter one, and the compiler does not optimize, since both shorten the build.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.cache import CACHE, locked

# Jaeger's Go module keeps its v1 numbers: this one holds Jaeger 2.12.
MODULE = "github.com/jaegertracing/jaeger@v1.75.0"
CHECKSUM = "h1:OWj6uKRJ8QaH+AVypRwqINGi3Q/WOchbEfp53FJK0Xk="
COMPONENTS = Path(__file__).with_name("jaeger_components.go")


def built() -> Path:
    program = CACHE / f"jaeger-{MODULE.partition('@')[2]}"
    with locked("jaeger"):
        if not program.exists():
            _build(program)
    return program


def _build(program: Path) -> None:
    if not shutil.which("go"):
        sys.exit("The tests of traces build Jaeger, which needs Go on the PATH.")
    print("Building Jaeger. This takes a few minutes, once.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=program.parent) as scratch:
        download = ["go", "mod", "download", "-json", MODULE]
        module = json.loads(subprocess.run(download, cwd=scratch, stdout=subprocess.PIPE).stdout)
        if module.get("Sum") != CHECKSUM:
            sys.exit(f"Cannot get {MODULE}: {module.get('Error', 'its checksum has changed')}")
        source = Path(shutil.copytree(module["Dir"], Path(scratch, "source"), copy_function=shutil.copyfile))
        for folder in (source, *filter(Path.is_dir, source.rglob("*"))):
            folder.chmod(0o755)
        shutil.copyfile(COMPONENTS, source / "cmd/jaeger/internal/components.go")
        flags = ["-trimpath", "-buildvcs=false", "-gcflags=all=-N -l -dwarf=false", "-ldflags=-s -w"]
        subprocess.run(
            ["nice", "-n", "19", "go", "build", *flags, "-o", "jaeger", "./cmd/jaeger"],
            cwd=source,
            env=os.environ | {"CGO_ENABLED": "0", "GOGC": "400", "GOWORK": "off"},
            check=True,
        )
        (source / "jaeger").replace(program)


if __name__ == "__main__":
    print(built())
