"""MCP: Turnkeeper's own tools for a model, and a gate in front of another server's."""
