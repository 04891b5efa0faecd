"""Turnkeeper inside other agent runtimes. An adapter translates a runtime's hooks into calls of the SDK."""
