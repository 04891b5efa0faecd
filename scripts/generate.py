"""Write the Python messages and their stubs from the proto; with --check, only report drift.

`make generate` runs this in the generator's own environment.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROTO = ROOT / "proto"
CLIENT = ROOT / "clients" / "python"
GENERATED = "turnkeeper/v1/*_pb2.py*"

# Enum values are plain ints at run time and in stored rows. A NewType would need a cast at each use.
ENUM_NEWTYPE = re.compile(r"""ValueType = typing\.NewType\(["']ValueType["'], builtins\.int\)""")
ENUM_ALIAS = "ValueType: typing_extensions.TypeAlias = builtins.int"


def read_generated(folder: Path) -> dict[Path, str]:
    return {path.relative_to(folder): path.read_text("utf-8") for path in folder.glob(GENERATED)}


def generate() -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as scratch:
        protoc = subprocess.run(
            [
                sys.executable,
                "-Wignore",
                "-mgrpc_tools.protoc",
                f"--plugin={Path(sys.executable).with_name('protoc-gen-mypy')}",
                f"--proto_path={PROTO}",
                f"--python_out={scratch}",
                f"--mypy_out=quiet:{scratch}",
                *sorted(PROTO.rglob("*.proto")),
            ],
        )
        if protoc.returncode:
            sys.exit(protoc.returncode)
        files = read_generated(Path(scratch))
    return {path: ENUM_NEWTYPE.sub(ENUM_ALIAS, text) for path, text in files.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the committed code is out of date")
    check = parser.parse_args().check

    wanted, found = generate(), read_generated(CLIENT)
    stale = sorted(path for path in wanted | found if wanted.get(path) != found.get(path))
    if check and stale:
        sys.exit(f"Out of date: {', '.join(map(str, stale))}. Run `make generate` and commit the result.")
    for path in stale:
        if path in wanted:
            (CLIENT / path).write_text(wanted[path], "utf-8")
        else:
            (CLIENT / path).unlink()


if __name__ == "__main__":
    main()
