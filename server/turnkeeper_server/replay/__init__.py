"""Reading a log with no server: its state at any moment, verifying it, rebuilding from it, restoring it."""
