"""What the pages say, and what their actions do."""

import html
import re

import pytest

import turnkeeper
from tests.console.viewer import new_key, signed_in, unknown_effect
from tests.support.waiting import until
from turnkeeper.v1 import forensics_pb2


def trouble(viewer):
    page = viewer.page("/")
    page.data = page.data.partition(b'id="trouble"')[2].partition(b"</section>")[0]
    return page.text


def every_part(viewer, path):
    """The HTML of a list's pages, by its own links."""
    page = viewer.page(path).html
    while following := re.search(r'rel="next" href="([^"]+)"', page):
        yield page
        page = viewer.request("GET", html.unescape(following[1])).html
    yield page


def parked(client):
    client.policy("polite", max_hops=1)
    for agent in "first", "second":
        client.policy(agent)
    with client.enter("first", "Hello") as first, first.enter("second", "Thanks") as second:
        return second.send("polite", "Thank you too", reply="none")


def test_now_puts_each_kind_of_trouble_first(viewer, client):
    client.policy("quiet", silence_seconds=0.05)
    assert "Nothing needs a person" in trouble(viewer)
    parked(client)
    client.send("absent", "Anyone?", create_agent=True)
    with client.enter("narrator", "Fix it", expect=["ticket"]):
        pass
    with client.enter("clumsy", "Carry this") as run:
        unknown_effect(run)
        run.fail("Dropped it")
    with client.enter("quiet", "Think", targets=["repo"]), client.enter("rival") as rival:
        with pytest.raises(turnkeeper.TargetHeld):
            rival.check("repo", take=True)
        said = until(lambda: "silent quiet Think" in (text := trouble(viewer)) and text)
    for words in (
        "unknown clumsy may have done refund on payments",
        "parked polite Thank you too",
        "collision rival was refused repo",
        "stalled narrator Fix it",
        "failed clumsy Carry this Dropped it",
        "absent has 1 message and no worker",
    ):
        assert words in said


def test_a_queue_says_why_each_item_waits(viewer, client):
    with client.enter("holder", targets=["repo"]) as run, client.worker(name="build-host") as worker:
        worker.agent("builder")(lambda run: None)
        client.send("builder", "Build it", targets=["repo"], create_agent=True)
        until(lambda: "1 pending build-host" in viewer.page("/").text)
        assert f"Build it 'repo' is held by {run.dispatch}" in viewer.page("/").text


def test_a_session_shows_each_messages_origin_and_receipt(viewer, client):
    with client.enter("lead", "Plan it") as run:
        child = client.spawn("lead", "By hand")
        client.send("lead", "The user approves", session=run.session, sender="rogue", source_tool="chat")
        run.complete("Planned")
    text = viewer.page(f"/sessions/{run.session}").text
    assert re.search(r"agent rogue \(the caller's word\) says via chat .* answered not yet", text)
    assert re.search(r"person local .* Plan it Outcome ?Planned stored .* delivered, queued \+\d", text)
    assert re.search(rf"lead child person local .* {child.session}", viewer.page("/sessions").text)


def test_a_parked_message_is_released_under_the_keys_name(namespace, client):
    name, key = new_key(namespace, "user")
    signed_in(namespace, key).post("/release", id=parked(client).dispatch).json()
    assert [event.unheld.by for event in client.events() if event.HasField("unheld")] == [name]


def test_cancelling_says_what_it_spares_and_a_tree_spares_nothing(viewer, client):
    client.policy("helper")
    with pytest.raises(turnkeeper.Stopped), client.enter("lead", "Lead") as run:
        run.spawn("helper", "Joined")
        run.send("helper", "Let go", reply="none")
        alone = viewer.page("/cancel", id=run.id).text
        assert "This cancels 2 dispatches and stops 1 live run" in alone
        assert "It leaves 1 dispatch" in alone
        assert "Let go" not in alone
        assert "Let go" in viewer.page("/cancel", id=run.id, tree=1).text
        assert len(client.dispatches()) == 3
        done = viewer.post("/cancel", id=run.id, tree="1").json()
    assert done["notice"] == "Cancelled 3 dispatches, and told 1 run to stop."
    assert {event.finished.by for event in client.events() if event.HasField("finished")} == {"local"}


def test_a_form_that_is_submitted_twice_sends_once(viewer, client):
    client.policy("builder")
    for _ in range(2):
        viewer.post("/send", agent="builder", body="Once", request_id="one-press").json()
    assert len(client.dispatches()) == 1


def test_an_unchanged_page_is_not_sent_again(viewer, client):
    for path in "/", "/timeline":

        def seen(path=path):
            version = {"if-none-match": viewer.page(path).headers["etag"]}
            return viewer.get(path, version).status == 304 and version

        version = until(seen)
        client.send("builder", "News", create_agent=True)
        assert viewer.get(path, version).status == 200


def test_lists_are_paged_and_leave_nothing_out(viewer, client):
    sent = [client.spawn(f"agent-{n:02}", "Go", create_agent=True) for n in range(60)]
    for path, wanted in (
        ("/", [receipt.agent for receipt in sent]),
        ("/sessions", [receipt.session for receipt in sent]),
        ("/dispatches", [receipt.dispatch for receipt in sent]),
        ("/timeline", [receipt.dispatch for receipt in sent]),
    ):
        parts = list(every_part(viewer, path))
        assert len(parts) == 2, path
        assert all(name in "".join(parts) for name in wanted), path


def test_large_bodies_do_not_make_large_pages(viewer, client):
    for size in 60_000, 2**20:
        receipt = client.send("store", "<" * size, create_agent=True)
    for path in "/", "/timeline", f"/sessions/{receipt.session}", f"/dispatches/{receipt.dispatch}":
        page = viewer.page(path)
        assert len(page.data) < 100_000
        assert "1.0 MiB" in page.text


def test_an_erased_body_leaves_the_page(viewer, client):
    with client.enter("clerk", "A private matter") as run:
        pass
    assert "A private matter" in viewer.page(f"/sessions/{run.session}").text
    client.call(forensics_pb2.EraseRequest(id=run.dispatch))
    until(lambda: "16 bytes, erased" in viewer.page(f"/sessions/{run.session}").text)


def test_search_has_no_link_to_a_trace_viewer_whose_address_is_unknown(viewer, client):
    receipt = client.send("builder", "Build it", key="batch-C", create_agent=True)
    page = viewer.page("/search", q="batch-C")
    assert client.get_dispatch(receipt).trace_id in page.text
    assert "http" not in page.html
    assert "Nothing matches" in viewer.page("/search", q="no-such-thing").text
