"""The fault suite: a cluster on loopback, workers, faults, and checks of what the workers saw."""
