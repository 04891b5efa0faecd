"""The Claude Code plugin: each hook is a short process that asks a sidecar, which holds the leases."""
