"""A worker that adds one to a counter, by reading it and then writing it, in each of its runs."""

import sys
import time

import psycopg

import turnkeeper
from turnkeeper.gates.sql import fenced

with turnkeeper.sync.connect() as keeper:
    worker = keeper.worker(capacity=1, lease_seconds=0.4)

    @worker.agent("counter", attempts=1000, backoff_seconds=0)
    def add_one(run):
        with psycopg.connect(sys.argv[1]) as own, fenced(own, run, "sql:counter"):
            [value] = own.execute("select value from counter").fetchone()
            time.sleep(0.05)
            own.execute("update counter set value = %s", [value + 1])
            own.execute("insert into additions values (%s)", [run.id])

    worker.serve()
