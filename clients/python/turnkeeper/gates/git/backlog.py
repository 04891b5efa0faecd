"""Refusals and people's passes that the log has yet to get. They wait in the repository, a file each."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any


class Backlog:
    def __init__(self, git_folder: str) -> None:
        self._folder = os.path.join(git_folder, "turnkeeper-backlog")

    def add(self, what: str, target: str, labels: Mapping[str, str], refused: bool = False) -> None:
        import json

        os.makedirs(self._folder, exist_ok=True)
        path = os.path.join(self._folder, f"{time.time_ns()}-{os.getpid()}")
        with open(path, "w") as file:
            json.dump({"what": what, "target": target, "labels": labels, "refused": refused}, file)
        os.rename(path, path + ".json")

    def drain(self) -> Iterator[dict[str, Any]]:
        """The arguments of each note, oldest first. One is removed only when the next is asked for."""
        for name in sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else ():
            if name.endswith(".json"):
                import json

                # Another hook may be draining too, and a crash may have left a file empty.
                with suppress(FileNotFoundError):
                    with open(path := os.path.join(self._folder, name)) as file, suppress(ValueError):
                        yield json.load(file)
                    os.remove(path)
