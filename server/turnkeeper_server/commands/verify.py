"""`turnkeeper verify`."""

from pathlib import Path

import click

from turnkeeper.cli.invocation import FAILED, command
from turnkeeper.cli.terminal import print_json, show

from .database import database_options, opened_log, showing_progress


@command()
@click.argument("export", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@database_options
def verify(export: Path | None, database_url: str | None, namespace: str | None, as_json: bool) -> int:
    """Check a log: no gaps, the six promises, and projections that equal its replay.

    It changes nothing and can run beside the server. It exits 1 with the first difference.
    """
    from turnkeeper.v1.forensics_pb2 import Verified

    from ..replay import verify as checks
    from ..replay.logs import Difference

    with opened_log(export, database_url, namespace) as log:
        result = Verified(namespace=log.name)
        try:
            with showing_progress("Verifying", log.head()) as observer:
                result.events, result.rows = checks.verify(log, observer)
        except Difference as difference:
            result.difference = str(difference)
    if as_json:
        print_json(result)
    elif result.difference:
        show(f"{log.name}: {result.difference}")
    else:
        stored = "" if export else f" All {result.rows:,} rows of the projections equal their replay."
        show(f"{log.name}: {result.events:,} events, with no gap and no broken promise.{stored}")
    return FAILED if result.difference else 0
