"""Gates: what makes a repository, a database, an HTTP API or an MCP server ask for a run's token.

They use only the public SDK, and each loads only when it is imported.
"""

from importlib.util import find_spec


class MissingExtra(ImportError):
    """A gate needs a library that the client installs only on request."""


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(f"This needs {module}. Install it: pip install 'turnkeeper-client[{extra}]'")
