"""Alembic's entry point. The server runs it at start, on a connection of its own making."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="turnkeeper")
with context.begin_transaction():
    context.run_migrations()
