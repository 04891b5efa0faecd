"""Events, and the Work in a dispatch's row, as MessagePack; and less for ANALYZE to read."""

import msgspec
from alembic import op
from sqlalchemy import text

from turnkeeper.v1.keeper_pb2 import ListEventsResponse
from turnkeeper.v1.types_pb2 import Work
from turnkeeper_server.events import packing
from turnkeeper_server.events.messages import from_message, record_of

revision = "0003"
down_revision = "0002"

_BEFORE = """
lock table turnkeeper.namespaces;
alter table turnkeeper.events rename to protobuf_events;
alter index turnkeeper.events_pkey rename to protobuf_events_pkey;

-- Each row holds a few consecutive events of one commit: see turnkeeper_server/events/packing.py.
-- Its column has a new name, so that an earlier server which still runs can neither read nor write it.
create table turnkeeper.events (
    namespace integer not null,
    last bigint not null,
    packed bytea not null,
    primary key (namespace, last)
) with (toast_tuple_target = 8160);
alter table turnkeeper.events alter column packed set storage external;
create trigger append_only before update or delete or truncate on turnkeeper.events
    for each statement execute function turnkeeper.refuse_change();
"""

# By default ANALYZE reads 30,000 rows of each table again and again, to learn what no plan here asks.
_AFTER = """
drop table turnkeeper.protobuf_events;
alter table turnkeeper.events
    alter namespace set statistics 5, alter last set statistics 5, alter packed set statistics 0;
alter table turnkeeper.bodies
    alter namespace set statistics 5, alter last set statistics 5, alter data set statistics 0;
alter table turnkeeper.topics
    alter namespace set statistics 5, alter last set statistics 5, alter topic set statistics 5;
alter table turnkeeper.projections alter namespace set statistics 5, alter open set statistics 5,
    alter key set statistics 5, alter data set statistics 0;
"""

_OLD_EVENTS = "select namespace, last, data from turnkeeper.protobuf_events"
_NEW_EVENTS = text("insert into turnkeeper.events values (:namespace, :key, :data)")
_OLD_DISPATCHES = "select namespace, key, data from turnkeeper.projections where key like 'dispatch:%'"
_NEW_DISPATCHES = text(
    "update turnkeeper.projections set data = :data where namespace = :namespace and key = :key"
)
_WORK_FIELD = 5


def _events(data: bytes) -> bytes:
    # A row was a message whose first field held the events, as this one's does.
    return packing.encode(list(map(from_message, ListEventsResponse.FromString(data).events)))


def _dispatch(data: bytes) -> bytes:
    fields = msgspec.msgpack.decode(data)
    fields[_WORK_FIELD] = packing.encode(record_of(Work.FromString(fields[_WORK_FIELD])))
    return msgspec.msgpack.encode(fields)


def upgrade() -> None:
    op.execute(_BEFORE)
    connection = op.get_bind()
    for read, convert, write in (
        (_OLD_EVENTS, _events, _NEW_EVENTS),
        (_OLD_DISPATCHES, _dispatch, _NEW_DISPATCHES),
    ):
        with connection.execute(text(read).execution_options(stream_results=True)) as found:
            for rows in found.partitions(500):
                converted = [{"namespace": id, "key": key, "data": convert(data)} for id, key, data in rows]
                connection.execute(write, converted)
    op.execute(_AFTER)
