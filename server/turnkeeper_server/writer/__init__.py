"""One writer for each namespace: it decides calls in order and commits them in groups."""
