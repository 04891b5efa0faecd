"""The Postgres that `turnkeeper serve` runs in its home when it is given no database."""

from turnkeeper_server.embedded.errors import EmbeddedPostgresError, HomeInUse, WrongMajorVersion
from turnkeeper_server.embedded.home import running_url
from turnkeeper_server.embedded.postgres import EmbeddedPostgres

__all__ = ["EmbeddedPostgres", "EmbeddedPostgresError", "HomeInUse", "WrongMajorVersion", "running_url"]
