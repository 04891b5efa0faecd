-- Turnkeeper's SQL gate, for Postgres 13 or later. It goes into the current schema, and may be run again.

-- The highest fence that each target has seen, and the transaction that showed it last.
create table if not exists turnkeeper_fences (
    target text primary key,
    fence bigint not null,
    shown_in xid8 not null
);

-- Call this first in a transaction, before it reads. It fails the transaction if a later holder has been
-- here. Otherwise it locks the target's row, so that no later holder reads until this transaction has ended.
create or replace function turnkeeper_fence(target text, fence bigint) returns void
language plpgsql set search_path from current as $$
begin
    insert into turnkeeper_fences as seen values (target, fence, pg_current_xact_id())
    on conflict on constraint turnkeeper_fences_pkey do update
        set fence = excluded.fence, shown_in = excluded.shown_in
        where seen.fence <= excluded.fence;
    if not found then
        raise exception 'The fence % on % is stale: a later run has taken the target.', fence, quote_literal(target)
            using errcode = 'TK001', hint = 'Stop, and change nothing more.';
    end if;
end $$;

-- A trigger that refuses writes from a transaction that has shown no fence for the target in its argument.
create or replace function turnkeeper_require_fence() returns trigger
language plpgsql set search_path from current as $$
begin
    perform from turnkeeper_fences where target = tg_argv[0] and shown_in = pg_current_xact_id();
    if not found then
        raise exception 'Only the run that holds % may change %.', quote_literal(tg_argv[0]), tg_table_name
            using errcode = 'TK002', hint = 'Call turnkeeper_fence(target, fence) first in this transaction.';
    end if;
    return coalesce(new, old);
end $$;
