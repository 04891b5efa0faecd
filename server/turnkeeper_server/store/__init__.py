"""Postgres: the log, its bodies and its projections. Named SQL, and no rules."""
