"""The server's commands. They join the client's CLI through entry points."""
