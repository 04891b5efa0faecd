"""A relay in which one connection can stand still while the others go on."""

import threading
from types import SimpleNamespace

from tests.sdk.relay import Relay


class JammingRelay(Relay):
    def __init__(self, address):
        self.jammed = threading.Event()
        self._cleared = threading.Event()
        self._jam = None
        super().__init__(address)

    def __exit__(self, *raised):
        self.clear()
        super().__exit__(*raised)

    def jam_at(self, marker):
        """Hold back the next request that has these bytes, and all that follows it on its connection."""
        self._jam = marker

    def clear(self):
        self._cleared.set()

    def _pump(self, source, sink, answers):
        def pass_on(chunk):
            if not answers and self._jam and self._jam in chunk:
                self._jam = None
                self.jammed.set()
                self._cleared.wait()
            sink.sendall(chunk)

        super()._pump(source, SimpleNamespace(sendall=pass_on, shutdown=sink.shutdown), answers)
