"""The log, its bodies and its projections."""

from alembic import op

revision = "0001"
down_revision = None

# No foreign keys: each would cost a lock on the head row for every row inserted.
_SHAPE = """
create table turnkeeper.namespaces (
    id integer generated always as identity primary key,
    name text not null unique,
    secret bytea not null,
    epoch bigint not null default 0,
    position bigint not null default 0,
    serial bigint not null default 0
) with (fillfactor = 10);

create table turnkeeper.events (
    namespace integer not null,
    position bigint not null,
    dispatch text collate "C",
    data bytea not null,
    primary key (namespace, position)
);
create index events_of_dispatch on turnkeeper.events (dispatch) where dispatch is not null;

create function turnkeeper.refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the Turnkeeper log is append-only';
end $$;
create trigger append_only before update or delete or truncate on turnkeeper.events
    for each statement execute function turnkeeper.refuse_change();

create table turnkeeper.bodies (
    namespace integer not null,
    position bigint not null,
    content_type text not null,
    data bytea not null,
    primary key (namespace, position)
);
-- Compressing a large body takes longer than writing it, and would hold up its whole batch.
alter table turnkeeper.bodies alter column data set storage external;

create table turnkeeper.projections (
    namespace integer not null,
    open boolean not null,
    key text collate "C" not null,
    data bytea not null,
    primary key (namespace, key)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 100000);
create index open_projections on turnkeeper.projections (namespace, key) where open;

create table turnkeeper.topics (
    namespace integer not null,
    position bigint not null,
    topic text collate "C" not null,
    primary key (namespace, topic, position)
);
"""


def upgrade() -> None:
    op.execute(_SHAPE)
