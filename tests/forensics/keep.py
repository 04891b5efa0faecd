"""python -m tests.forensics.keep: adds this version's logs to kept/, for all later versions to read.

Run it for each release, and never change a file that is there.
"""

import asyncio
import json
import tempfile
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from google.protobuf.json_format import MessageToDict

from tests.forensics.plays import cli, play_incidents
from tests.forensics.receiver import spans_in
from tests.incidents.stage import Stage
from tests.simulation.world import simulate
from tests.support.server import Server
from turnkeeper import exports
from turnkeeper.v1.forensics_pb2 import EraseRequest, ExportResponse
from turnkeeper_server.core.evolve import EVOLVE
from turnkeeper_server.replay.logs import ExportedLog
from turnkeeper_server.replay.replica import Replica
from turnkeeper_server.tracing.spans import Tracer

KEPT = Path(__file__).with_name("kept")


def meaning(export):
    """What was open at some positions, and the ids of the spans."""
    log = ExportedLog(export)
    replica, tracer, states = Replica(log), Tracer(log.name, (), log.events_of), {}
    for position in (log.head() * fifths // 5 for fifths in range(1, 6)):
        replica.advance(position, tracer.trace)
        state = MessageToDict(replica.view())
        states[str(position)] = [
            *(
                _line(d["receipt"], "dispatch", "agent", "state") + _run(d)
                for d in state.get("dispatches", ())
            ),
            *(_line(effect, "id", "state", "run") for effect in state.get("effects", ())),
        ]
    ids = b"".join(span.trace_id + span.span_id + span.parent_span_id for span in spans_in(tracer.take()[0]))
    return {"open": states, "spans": sha256(ids).hexdigest()}


def _line(fields, *names):
    return " ".join(fields[name] for name in names if name in fields)


def _run(dispatch):
    run = dispatch.get("run", {})
    holds = (_line(hold, "target", "fence") for hold in run.get("holds", ()))
    return f" {_line(run, 'id', 'end')} {' '.join(holds)}".rstrip()


async def _incidents(namespace, export):
    """With an erasure, and with work in flight."""
    await play_incidents(namespace)
    async with namespace.connect() as keeper, Stage(keeper) as stage:
        await keeper.call(
            EraseRequest(id=(await keeper.get_dispatch("batch-C", agent="builder")).receipt.dispatch)
        )
        await stage.serve("payer")
        run = await stage.start("payer", "Pay invoice 7.", key="invoice-7")
        await run.begin_effect("pay", target="bank:main")
        await keeper.send("auditor", "Check invoice 7.", key="audit-7", create_agent=True)
        assert cli(namespace, "log", "--export", export).exit_code == 0


def _storm(export):
    """The first simulation that has each kind of event, an erasure aside."""
    stores = (simulate(seed).network.writer.store for seed in range(1_000))
    store = next(
        s
        for s in stores
        if {e.WhichOneof("kind") for e in s.log} == {kind.KIND for kind in EVOLVE} - {"erased"}
    )
    page = ExportResponse(namespace="storm", tag="0" * 16, head=len(store.log), events=store.log)
    for position, (content_type, data) in store.bodies.items():
        page.bodies[position].content_type, page.bodies[position].data = content_type, data
    exports.write(export, [page])


def main():
    incidents, storm = (KEPT / f"{version('turnkeeper')}-{name}.export" for name in ("incidents", "storm"))
    assert not incidents.exists(), "this version's logs are kept already"
    KEPT.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Path(folder, "home")) as server,
        mock.patch("socket.gethostname", return_value="host"),
    ):
        asyncio.run(_incidents(server.default, incidents))
    _storm(storm)
    for export in incidents, storm:
        export.with_suffix(".json").write_text(json.dumps(meaning(export), indent=1) + "\n")


if __name__ == "__main__":
    main()
