"""Write the TypeScript and Go messages."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts import generated

PATTERNS = ("clients/typescript/src/gen/**/*_pb.ts", "clients/go/pb/*.pb.go")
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


def generate() -> generated.Files:
    with tempfile.TemporaryDirectory() as scratch:
        buf = [str(Path(sys.executable).with_name("buf")), "generate", "--template", json.dumps(TEMPLATE)]
        if status := subprocess.run([*buf, "--output", scratch], cwd=generated.ROOT).returncode:
            sys.exit(status)
        return generated.read(Path(scratch), PATTERNS)


if __name__ == "__main__":
    generated.update(PATTERNS, generate)
