"""Traces, as a pure function of events, and the follower that sends them to a collector."""
