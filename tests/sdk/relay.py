"""A TCP relay in front of the test's server, for losing answers and cutting a client off."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, address):
        host, port = address.rsplit(":", 1)
        self._upstream = host, int(port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.refusing = False
        self.answers_lost = 0
        self.sent = bytearray()
        self._lose = None
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *raised):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def lose_answer_with(self, marker):
        """Break the connection in place of passing on the next answer that holds these bytes."""
        self._lose = marker

    def cut(self):
        """Break every connection, and refuse new ones until `mend`."""
        self.refusing = True
        for end in self._sockets[:]:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.refusing = False

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                if self.refusing:
                    client.close()
                    continue
                server = socket.create_connection(self._upstream)
                self._sockets += client, server
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._pump, args=(client, server, False), daemon=True).start()
                threading.Thread(target=self._pump, args=(server, client, True), daemon=True).start()

    def _pump(self, source, sink, answers):
        with suppress(OSError):
            while (chunk := source.recv(1 << 16)) and not self.refusing:
                if not answers:
                    self.sent += chunk
                elif self._lose and self._lose in chunk:
                    self._lose = None
                    self.answers_lost += 1
                    break
                sink.sendall(chunk)
        for end in source, sink:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()
