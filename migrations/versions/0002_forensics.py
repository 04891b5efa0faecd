"""The index of names, and the trace follower's place."""

from alembic import op

revision = "0002"
down_revision = "0001"

_SHAPE = """
-- What the events above `after` and up to `last` mention, as searchable text: names or, with `ids`, ids.
-- It only says which events are worth reading, is made off the write path, and may be deleted at any time.
create table turnkeeper.names (
    namespace integer not null,
    ids boolean not null,
    after bigint not null,
    last bigint not null,
    text text collate "C" not null,
    primary key (namespace, ids, after)
) with (toast_tuple_target = 8160);
alter table turnkeeper.names alter column text set storage external;

-- The last position whose spans a collector has accepted, and why it takes no more.
create table turnkeeper.followers (
    namespace integer primary key,
    position bigint not null default 0,
    trouble text not null default ''
) with (fillfactor = 10);
"""


def upgrade() -> None:
    op.execute(_SHAPE)
