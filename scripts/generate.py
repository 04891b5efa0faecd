"""Write the Python messages and their stubs. `make generate` runs this in the generator's own environment."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts import generated

PROTO = generated.ROOT / "proto"
CLIENT = "clients/python"
PATTERNS = [f"{CLIENT}/turnkeeper/v1/*_pb2.py*"]

# Enum values are plain ints at run time and in stored rows. A NewType would need a cast at each use.
ENUM_NEWTYPE = re.compile(rb"""ValueType = typing\.NewType\(["']ValueType["'], builtins\.int\)""")
ENUM_ALIAS = b"ValueType: typing_extensions.TypeAlias = builtins.int"


def generate() -> generated.Files:
    with tempfile.TemporaryDirectory() as scratch:
        (client := Path(scratch, CLIENT)).mkdir(parents=True)
        protoc = [
            sys.executable,
            "-Wignore",
            "-mgrpc_tools.protoc",
            f"--plugin={Path(sys.executable).with_name('protoc-gen-mypy')}",
            f"--proto_path={PROTO}",
            f"--python_out={client}",
            f"--mypy_out=quiet:{client}",
        ]
        if status := subprocess.run([*protoc, *sorted(PROTO.rglob("*.proto"))]).returncode:
            sys.exit(status)
        files = generated.read(Path(scratch), PATTERNS)
    return {path: ENUM_NEWTYPE.sub(ENUM_ALIAS, data) for path, data in files.items()}


if __name__ == "__main__":
    generated.update(PATTERNS, generate)
