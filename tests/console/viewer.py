"""The console over plain HTTP, as its own script speaks to it."""

import html
import http.client
import json
import re
import uuid
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit

from turnkeeper.v1 import admin_pb2


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    data: bytes

    @property
    def html(self):
        return self.data.decode()

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.html)).split())

    def json(self):
        assert self.status == 200, self.html
        return json.loads(self.data)


class Viewer:
    def __init__(self, link, namespace=""):
        self.host, self.namespace, self.ticket = urlsplit(link).netloc, namespace, ""
        self.code = link.partition("#sign-in=")[2]

    def address(self, path, **query):
        query = {"namespace": self.namespace} | query if self.namespace else query
        return path + ("&" if "?" in path else "?") + urlencode(query) if query else path

    def request(self, method, address, body=None, headers=None):
        connection = http.client.HTTPConnection(self.host, timeout=60)
        try:
            ticket = {"authorization": f"Bearer {self.ticket}"} if self.ticket else {}
            connection.request(method, address, body, ticket | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, path, /, headers=None, **query):
        return self.request("GET", self.address(path, **query), headers=headers)

    def page(self, path, /, **query):
        answer = self.get(path, **query)
        assert answer.status == 200, answer.text
        return answer

    def post(self, path, /, headers=None, **form):
        return self.request("POST", self.address(path), json.dumps(form), headers)

    def sign_in(self, **form):
        self.ticket = self.post("/sign-in", **form).json()["ticket"]
        return self


def new_key(namespace, role):
    """Its name and its secret."""
    name = f"{role}-{uuid.uuid4().hex[:6]}"
    with namespace.connect_sync() as keeper:
        return name, keeper.call(admin_pb2.CreateKeyRequest(name=name, role=f"ROLE_{role.upper()}")).secret


def signed_in(namespace, key=None):
    return Viewer(namespace.server.started["console"], namespace.name).sign_in(
        key=key or namespace.server.key
    )


def unknown_effect(run, key="refund", target="payments"):
    effect = run.begin_effect(key, target=target)
    run.finish_effect(effect, "unknown", "timed out")


def every_page(run, target, effect):
    """One address for each kind of page, about one live run."""
    query = urlencode
    return [
        *("/", "/sessions", "/timeline", "/dispatches", "/effects", "/refusals", "/namespaces"),
        f"/agent?{query({'name': run.agent})}",
        f"/target?{query({'name': target})}",
        f"/search?{query({'q': target})}",
        f"/sessions/{run.session}",
        f"/timeline?session={run.session}",
        f"/dispatches/{run.dispatch}",
        f"/trees/{run.dispatch}",
        "/send",
        f"/cancel?id={run.dispatch}&tree=1",
        f"/close?id={run.session}",
        f"/resolve?{query({'effect': effect})}",
    ]
