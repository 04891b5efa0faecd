"""Export files: a namespace's log and bodies, as the pages that the Export call returned."""

from __future__ import annotations

import gzip
import os
import tempfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError

from turnkeeper._errors import TurnkeeperError
from turnkeeper.v1.forensics_pb2 import ExportResponse

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_HEADING = b"turnkeeper export 1\n"
_PAGE_BYTES = 4 * 1024 * 1024


class BadExport(TurnkeeperError):
    """The file is no export, or not a whole one."""


def write(path: Path, pages: Iterable[ExportResponse]) -> None:
    """Only its owner can read the file, and it has its name only once it is whole and on the disk."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".turnkeeper-export-")
    try:
        with open(descriptor, "wb") as file:
            with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
                packed.write(_HEADING)
                for page in pages:
                    data = page.SerializeToString(deterministic=True)
                    packed.write(len(data).to_bytes(4, "big") + data)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def read(path: Path) -> Iterator[ExportResponse]:
    """At least one page. Damage may show only after the last, so read to the end before trusting any."""
    damaged = f"{path} is damaged or cut short. Copy it again, as binary, or make a new export."
    try:
        with gzip.open(path, "rb") as file:
            heading = file.readline(len(_HEADING))
            if heading != _HEADING:
                later = heading.startswith(_HEADING[:-2])
                raise BadExport(f"{path} needs a later Turnkeeper.") if later else _no_export(path)
            size = 0
            while length := file.read(4):
                size = int.from_bytes(length, "big")
                if size > _PAGE_BYTES or len(data := file.read(size)) != size:
                    raise BadExport(damaged)
                yield ExportResponse.FromString(data)
            if not size:
                raise BadExport(damaged)
    except gzip.BadGzipFile as error:
        raise _no_export(path) if "Not a gzipped" in str(error) else BadExport(damaged) from None
    except (EOFError, zlib.error, DecodeError):
        raise BadExport(damaged) from None
    except OSError as error:
        raise BadExport(f"Cannot read {path}: {error.strerror}.") from None


def _no_export(path: Path) -> BadExport:
    return BadExport(f"{path} is not a file as `turnkeeper log --export` wrote it.")
