"""Who may see and change what."""

import pytest

from tests.console.viewer import Viewer, every_page, new_key, signed_in, unknown_effect
from turnkeeper.v1 import admin_pb2
from turnkeeper_server.console import app

SECRET = "the-secret-words"


@pytest.fixture
def run(client):
    with client.enter("billing", SECRET) as run:
        run.acknowledge(run.dispatch)  # Or the SDK does so later, and the log moves.
        run.progress(SECRET)
        run.finish_effect(run.begin_effect("refund", target="payments"), "unknown", SECRET)
        yield run


@pytest.fixture
def pages(run, client):
    return [*every_page(run, "payments", client.effects()[0].id), f"/dispatches/{run.dispatch}/body"]


@pytest.fixture
def actions(run, client):
    """A sound form for each, and afterwards a check that none was carried out."""
    forms = {
        "/send": {"agent": "billing", "body": "hi"},
        "/cancel": {"id": run.dispatch},
        "/close": {"id": run.session},
        "/release": {"id": run.dispatch},
        "/resolve": {"effect": client.effects()[0].id, "state": "failed"},
    }
    assert forms.keys() == app.ACTIONS.keys()
    before = client.events()
    yield forms
    assert client.events() == before


def test_these_tests_visit_every_page(pages, run):
    paths = {p.partition("?")[0].replace(run.dispatch, "{id}").replace(run.session, "{id}") for p in pages}
    assert paths == app.VIEWS.keys()


def test_without_a_ticket_every_address_is_the_same_empty_frame(viewer, pages, actions):
    viewer.ticket = ""
    [frame] = {viewer.page(address).html for address in pages}
    assert "billing" not in frame
    assert {viewer.post(path, **form).status for path, form in actions.items()} == {401}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": "Bearer made-up"}, 401),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.example"}, 421),
        ({"host": "localhost.example:7412"}, 421),
    ],
)
def test_a_wrong_ticket_origin_or_host_reads_and_changes_nothing(viewer, pages, actions, headers, status):
    assert {viewer.get(address, headers).status for address in pages} == {status}
    assert {viewer.post(path, headers, **form).status for path, form in actions.items()} == {status}


def test_a_tunnel_from_another_local_port_works(viewer):
    assert viewer.get("/", {"host": "localhost:9000", "origin": "http://localhost:9000"}).status == 200


def test_a_reader_sees_no_bodies_and_no_actions(namespace, viewer, pages, actions):
    reader = signed_in(namespace, new_key(namespace, "reader")[1])
    seen = "".join(viewer.page(address).html for address in pages)
    answers = [reader.get(address) for address in pages]
    assert [answer.status for answer in answers] == [200] * 14 + [403] * 5
    for sign in SECRET, 'method="post"', "/send", "/cancel", "/close", "/resolve":
        assert sign in seen
        assert sign not in "".join(answer.html for answer in answers)
    assert {reader.post(path, **form).status for path, form in actions.items()} == {403}


def test_a_user_is_not_offered_what_only_an_operator_may_do(namespace, actions):
    user = signed_in(namespace, new_key(namespace, "user")[1])
    assert "Cancel…" in user.page("/").text
    assert "Resolve…" not in user.page("/").text
    assert user.post("/resolve", **actions["/resolve"]).status == 403


def test_only_a_key_signs_in_and_a_blank_one_is_not_taken_for_the_servers_own(server, run):
    stranger = Viewer(server.started["console"])
    for key in "", " \n", "\u00a0", "tkk_wrong", "ключ", run.token:
        assert stranger.post("/sign-in", key=key).status == 401, key
    assert stranger.post("/sign-in", code="").status == 401
    assert stranger.sign_in(key=f" {server.key}\r\n").page("/")


def test_a_key_sees_only_its_own_namespace(namespace):
    user = signed_in(namespace, new_key(namespace, "user")[1])
    assert user.get("/", namespace="default").status == 403
    assert "default" not in user.page("/namespaces").text


def test_signing_out_or_revoking_the_key_ends_a_sign_in(namespace, client):
    name, key = new_key(namespace, "user")
    one, other = signed_in(namespace, key), signed_in(namespace, key)
    one.post("/sign-out")
    assert (one.get("/").status, other.get("/").status) == (401, 200)
    client.call(admin_pb2.RevokeKeyRequest(name=name))
    assert other.get("/").status == 401


def test_every_answer_forbids_other_hosts_inline_script_and_framing(viewer):
    for answer in viewer.get("/"), viewer.get("/static/console.js"), viewer.get("/", {"host": "x"}):
        policy = answer.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert "set-cookie" not in answer.headers


def test_bad_addresses_and_forms_get_a_clear_refusal(viewer, client):
    with client.enter("billing") as run:
        unknown_effect(run)
    for address in (
        *("/nowhere", "/sessions/s_0", "/dispatches/%00", "/trees/x", "/agent", "/agent?name=%00", "/target"),
        *(
            "/timeline?before=x",
            "/timeline?before=" + "9" * 30,
            "/refusals?page=-1",
            "/dispatches?show=bodies",
        ),
        *("/cancel", "/close", "/resolve", f"/resolve?effect={run.dispatch}/no", "/search?q=" + "x" * 5000),
    ):
        answer = viewer.get(address)
        assert answer.status in (400, 404, 413), address
        assert "See what is live" in answer.text
    for namespace in "nowhere", "ü":
        assert viewer.get("/", namespace=namespace).status in (400, 404)
    for body in "", "[]", '{"body": 1}', '{"body": "\\ud800"}', b"\xff", "[" * 100_000:
        assert viewer.request("POST", viewer.address("/send"), body).status == 400
    assert "the limit is" in viewer.post("/send", agent="billing", body="x" * (2**20 + 1)).text
    assert viewer.post("/send", agent="billing", body="hi", if_busy="replace").status == 400
