"""The log, its bodies and its projections; keys and servers."""

from alembic import op

revision = "0001"
down_revision = None

# No foreign keys: each would cost a lock on the head row for every row inserted.
_SHAPE = """
create table turnkeeper.namespaces (
    id integer generated always as identity primary key,
    name text not null unique,
    secret bytea not null,
    writer text not null default '',
    epoch bigint not null default 0,
    position bigint not null default 0,
    serial bigint not null default 0
) with (fillfactor = 10);

-- Each row holds a few consecutive events of one commit, as a serialized turnkeeper.v1.Events.
create table turnkeeper.events (
    namespace integer not null,
    last bigint not null,
    data bytea not null,
    primary key (namespace, last)
) with (toast_tuple_target = 8160);

create function turnkeeper.refuse_change() returns trigger language plpgsql as $$
begin
    raise exception 'the Turnkeeper log is append-only';
end $$;
create trigger append_only before update or delete or truncate on turnkeeper.events
    for each statement execute function turnkeeper.refuse_change();

-- Each row holds one large body or a few small ones, as a MessagePack map from the position of
-- each one's event to its content type and data. `last` is the highest position that it ever held.
create table turnkeeper.bodies (
    namespace integer not null,
    last bigint not null,
    data bytea not null,
    primary key (namespace, last)
) with (toast_tuple_target = 8160);

-- Compressing takes longer than writing, and would hold up the whole batch.
alter table turnkeeper.events alter column data set storage external;
alter table turnkeeper.bodies alter column data set storage external;

create table turnkeeper.projections (
    namespace integer not null,
    open boolean not null,
    key text collate "C" not null,
    data bytea not null,
    primary key (namespace, key)
) with (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 100000);
create index open_projections on turnkeeper.projections (namespace, key) where open;

-- Which rows of events have something on a topic. A projection too.
create table turnkeeper.topics (
    namespace integer not null,
    last bigint not null,
    topic text collate "C" not null,
    primary key (namespace, topic, last)
);

-- `namespace` is empty for a key that is for all of them. `hash` is the SHA-256 of a random secret.
create table turnkeeper.keys (
    namespace text not null,
    name text collate "C" not null,
    role text not null,
    agents text[] not null,
    hash bytea not null,
    request_id text not null,
    created_at timestamptz not null default now(),
    revoked_at timestamptz,
    primary key (namespace, name)
);

-- One row, which changes with any key, so that a server need not read them all to find out.
create table turnkeeper.keys_version (version uuid not null);
insert into turnkeeper.keys_version values (gen_random_uuid());
create function turnkeeper.note_key_change() returns trigger language plpgsql as $$
begin
    update turnkeeper.keys_version set version = gen_random_uuid();
    return null;
end $$;
create trigger changed after insert or update or delete or truncate on turnkeeper.keys
    for each statement execute function turnkeeper.note_key_change();

-- The running servers. `hash` is that of the secret with which one forwards calls to the others.
create table turnkeeper.servers (
    id text primary key,
    address text not null,
    host text not null,
    pid integer not null,
    hash text not null,
    stopping boolean not null,
    beats bigint not null default 0,
    seen_at timestamptz not null
) with (fillfactor = 10);
"""


def upgrade() -> None:
    op.execute(_SHAPE)
