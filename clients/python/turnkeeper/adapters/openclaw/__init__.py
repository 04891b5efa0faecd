"""The OpenClaw plugin: a few hooks in its gateway, which ask a Python process that holds the leases."""
