"""`doctor`: checks this machine's set-up, and has the server check its own."""

from __future__ import annotations

import shlex
import shutil
import sys
import time
from importlib.metadata import distributions
from typing import TYPE_CHECKING

from turnkeeper import settings
from turnkeeper._errors import BadSettings, Forbidden, Refused, Unavailable
from turnkeeper.cli.invocation import FAILED, NO_SERVER, command, connect
from turnkeeper.cli.terminal import print_json
from turnkeeper.cli.why import show_findings
from turnkeeper.v1.forensics_pb2 import (
    SEVERITY_FAULT,
    SEVERITY_FINE,
    SEVERITY_WARNING,
    DiagnoseRequest,
    DiagnoseResponse,
    Finding,
)

if TYPE_CHECKING:
    from collections.abc import Iterator

_FREE_BYTES = 2**30
_SKEW_SECONDS = 60


@command()
def doctor(as_json: bool) -> int:
    """Check the set-up, and say how to mend it.

    It exits 1 on a fault, 4 if no server answers, and 0 if there are at most warnings.
    """
    report, status = DiagnoseResponse(findings=[*_of_packages(), *_of_home()]), 0
    add = report.findings.add
    try:
        answer = connect(token="").call(DiagnoseRequest())
    except Unavailable as error:
        advice = "Start a server, or set TURNKEEPER_ADDRESS to where one listens."
        add(severity=SEVERITY_FAULT, sentence=error.message, advice=advice, command="turnkeeper serve")
        status = NO_SERVER
    except Forbidden:
        add(
            severity=SEVERITY_WARNING,
            sentence="The server answers and takes this key, but checks itself only for an operator.",
            advice="Run this again with an operator's key in TURNKEEPER_KEY.",
        )
    except (Refused, BadSettings) as error:
        add(severity=SEVERITY_FAULT, sentence=str(error))
    else:
        add(severity=SEVERITY_FINE, sentence="The server answers, and takes this key.")
        if (skew := abs(answer.at / 1e6 - time.time())) > _SKEW_SECONDS:
            sentence = (
                f"This machine's clock is {skew:.0f} seconds from the server's, so times like `2h` are off."
            )
            add(severity=SEVERITY_WARNING, sentence=sentence, advice="Run NTP on both.")
        report.MergeFrom(answer)
    if as_json:
        print_json(report)
    else:
        show_findings(report.findings, ("ok     ", "warning", "FAULT  "))
    return status or (FAILED if any(each.severity == SEVERITY_FAULT for each in report.findings) else 0)


def _of_packages() -> Iterator[Finding]:
    whole, client = (
        next(iter(distributions(name=name)), None) for name in ("turnkeeper", "turnkeeper-client")
    )
    if whole and client:
        yield Finding(
            severity=SEVERITY_FAULT,
            sentence="Both turnkeeper and turnkeeper-client are installed. They hold the same package, "
            "so upgrading or removing one breaks the other.",
            advice="Remove both, then install one again. turnkeeper includes the client.",
            command=f"{shlex.quote(sys.executable)} -m pip uninstall turnkeeper turnkeeper-client",
        )
    elif installed := whole or client:
        sentence = f"{installed.metadata['Name']} {installed.version} is installed."
        yield Finding(severity=SEVERITY_FINE, sentence=sentence)


def _of_home() -> Iterator[Finding]:
    home = settings.home()
    key = home / "key"
    try:
        is_shared, free = key.stat().st_mode & 0o077, shutil.disk_usage(home).free
    except OSError:
        return  # No server has used this home, or it is another user's.
    if is_shared and sys.platform != "win32":
        yield Finding(
            severity=SEVERITY_FAULT,
            sentence=f"Other users have rights to the key {key}.",
            advice="Take those away. If anyone may have read it, delete it and restart the server.",
            command=f"chmod 600 {shlex.quote(str(key))}",
        )
    else:
        yield Finding(severity=SEVERITY_FINE, sentence=f"Only its owner can read the key in {home}.")
    if free < _FREE_BYTES:
        yield Finding(
            severity=SEVERITY_WARNING,
            sentence=f"Only {free // 2**20} MiB are free at {home}. Postgres stops on a full disk.",
            advice="Free some room there.",
        )
