"""The git gate: a `reference-transaction` hook that lets only the holder of a repository move its refs."""
