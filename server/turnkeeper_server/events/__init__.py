"""The log's events in their three forms: `kinds` in memory, `packing` in Postgres, `messages` in the API."""
