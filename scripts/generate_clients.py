"""Write the TypeScript and Go messages from the proto; with --check, only report drift."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GENERATED = ("clients/typescript/src/gen/**/*_pb.ts", "clients/go/pb/*.pb.go")
GO_PACKAGE = "turnkeeper.invalid/turnkeeper/pb"

# These clients serve callers and workers, so they leave out the operator's services.
TEMPLATE = {
    "version": "v2",
    "inputs": [{"directory": "proto", "paths": ["proto/turnkeeper/v1/keeper.proto"]}],
    "managed": {"enabled": True, "override": [{"file_option": "go_package", "value": GO_PACKAGE}]},
    "plugins": [
        {
            "local": "clients/typescript/node_modules/.bin/protoc-gen-es",
            "out": "clients/typescript/src/gen",
            "opt": ["target=ts", "import_extension=js"],
            "include_imports": True,
        },
        {
            "local": ["go", "-C", "clients/go", "tool", "protoc-gen-go"],
            "out": "clients/go/pb",
            "opt": [f"module={GO_PACKAGE}"],
            "include_imports": True,
        },
    ],
}


def read_generated(root: Path) -> dict[Path, bytes]:
    return {path.relative_to(root): path.read_bytes() for pattern in GENERATED for path in root.glob(pattern)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the committed code is out of date")
    check = parser.parse_args().check

    with tempfile.TemporaryDirectory() as scratch:
        buf = [Path(sys.executable).with_name("buf"), "generate", "--template", json.dumps(TEMPLATE)]
        if status := subprocess.run([*map(str, buf), "--output", scratch], cwd=ROOT).returncode:
            sys.exit(status)
        wanted = read_generated(Path(scratch))
    found = read_generated(ROOT)
    stale = sorted(path for path in wanted | found if wanted.get(path) != found.get(path))
    if check and stale:
        sys.exit(f"Out of date: {', '.join(map(str, stale))}. Run `make generate` and commit the result.")
    for path in stale:
        if path in wanted:
            (ROOT / path).parent.mkdir(parents=True, exist_ok=True)
            (ROOT / path).write_bytes(wanted[path])
        else:
            (ROOT / path).unlink()


if __name__ == "__main__":
    main()
