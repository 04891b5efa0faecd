import asyncio
import base64
import hashlib
import io
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

import turnkeeper
from tests.gates.runs import Runs
from tests.gates.tickets import ticket_server
from tests.sdk.relay import Relay
from tests.support.server import Namespace
from tests.support.waiting import eventually
from turnkeeper.gates.http import proxy
from turnkeeper.gates.http.credential import Credential
from turnkeeper.gates.http.paths import PathPattern, Route
from turnkeeper.gates.listening import listen, url_of

ROUTE = "/issue/{key}=jira:{key}"
COMMENT = "/issue/OPS-17/comment"
SECRET = "s3cret-of-the-upstream"


class Client:
    def __init__(self, url):
        self.url = url

    async def call(self, method, path, run=None, data="text", headers=None):
        """The response, with its `body` read. Each call has a connection of its own."""
        headers = (headers or {}) | ({"Authorization": f"Bearer {run.token}"} if run else {})
        url = URL(self.url + path, encoded=True)
        async with aiohttp.request(
            method, url, data=data, headers=headers, allow_redirects=False
        ) as response:
            response.body = await response.read()
        response.why = response.headers.get("Turnkeeper-Reason")
        return response

    async def post(self, path, run=None, **options):
        return await self.call("POST", path, run, **options)

    async def get(self, path, run=None, **options):
        return await self.call("GET", path, run, data=None, **options)

    async def number(self, run, key=None):
        """Comments, and returns which of the upstream's mutations answered."""
        response = await self.post(COMMENT, run, headers={"Idempotency-Key": key} if key else {})
        return (await response.json())["number"]


@asynccontextmanager
async def gate_to(url, namespace, patience=0.2, **changes):
    settings = {"credential": Credential(), "routes": [Route(ROUTE)], "reads": [], "not_done": ()}
    settings |= {"upstream": URL(url), "timeout": 60, "max_body": 50 << 20} | changes
    listener = listen("127.0.0.1:0")
    async with (
        namespace.connect(patience=patience) as keeper,
        proxy.serving(keeper, proxy.Settings(**settings), listener),
    ):
        yield Client(url_of(listener))


@pytest.fixture
async def tickets():
    async with ticket_server() as serving:
        yield serving


@pytest.fixture
async def start_gate(tickets, namespace):
    async with AsyncExitStack() as stack:
        yield lambda **changes: stack.enter_async_context(gate_to(tickets.url, namespace, **changes))
        tickets.answering.set()


@pytest.fixture
async def gate(start_gate):
    return await start_gate()


def states(runs, run):
    return [effect.state for effect in runs.keeper.effects(run.dispatch)]


async def test_a_run_that_was_frozen_and_replaced_changes_nothing(gate, tickets, agent, runs):
    def comment(text):
        request = f"Request({gate.url + COMMENT!r}, {text!r}, {{'Turnkeeper-Token': run.token}})"
        library = "__import__('urllib.request').request"
        opener = f"{library}.build_opener({library}.ProxyHandler({{}}))"
        return asyncio.to_thread(agent.do, f"{opener}.open({library}.{request}).status")

    assert await comment(b"before") == 200
    successor = await asyncio.to_thread(agent.freeze_replace_and_thaw, runs)
    await gate.post(COMMENT, successor, data="successor")

    assert "403" in await comment(b"thawed")
    assert tickets.comments == ["before", "successor"]
    first, second = (int(request.headers["Turnkeeper-Fence"]) for request in tickets.seen)
    assert first < second
    assert runs.refusals() == ["STALE_TOKEN"]


async def test_the_false_completion_makes_one_comment_and_one_order(keeper, tickets, listening):
    """An agent only starts a nested one and returns. Its user resumes it, and then starts another."""
    gate = Client(listening("gate", "http", "--upstream", tickets.url, "--target", ROUTE))
    worker, commented, go_on = keeper.worker(), asyncio.Event(), asyncio.Event()

    @worker.agent("support", max_live=2)
    async def support(run):
        if run.text == "Do it yourself":
            return [
                (await gate.post(f"/issue/ops-17/{what}", run, data="no")).why
                for what in ("comment", "order")
            ]
        if run.text == "Look into OPS-17" and not run.wake:
            await run.spawn("investigator", "OPS-17")
        return [notice.target for notice in run.notices]

    @worker.agent("investigator", backoff_seconds=0)
    async def investigator(run):
        await gate.post(COMMENT, run, data="The disk is failing.")
        commented.set()
        await go_on.wait()
        await gate.post("/issue/OPS-17/order", run, data="one disk")
        if run.attempt == 1:
            raise turnkeeper.Retry

    async with worker:
        first = await keeper.send("support", "Look into OPS-17", expect=["jira:OPS-17"])
        await commented.wait()
        await eventually(lambda: is_waiting(keeper, first))
        with pytest.raises(turnkeeper.Busy):
            await keeper.resume("support", "Go on", session=first.session)
        second = await keeper.ask("support", "Do it yourself", fork=True)
        go_on.set()
        outcome = (await keeper.wait(first)).outcome
        with pytest.raises(turnkeeper.NotCompleted, match="stalled"):
            await keeper.ask("support", "Only narrate", expect=["jira:OPS-17"])

    assert second.json() == ["TARGET_HELD", "TARGET_HELD"]
    assert (outcome.state, set(outcome.json())) == ("completed", {"jira:ops-17"})
    assert (tickets.comments, tickets.orders) == (["The disk is failing."], ["one disk"])


async def is_waiting(keeper, receipt):
    return (await keeper.wait(receipt, until="stored")).state == "waiting"


async def test_reads_pass_and_mutations_need_a_token(start_gate, tickets, runs):
    gate = await start_gate(reads=[PathPattern("/search")])

    assert (await gate.get("/issue/OPS-17?fields=a%2Cb")).status == 200
    assert (await gate.post("/search")).status == 200
    assert (await gate.post("/search/purge")).why == "NO_TARGET"
    assert (await gate.post(COMMENT)).why == "NO_TOKEN"
    assert (await gate.get(COMMENT, headers={"X-HTTP-Method-Override": "DELETE"})).why == "NO_TOKEN"
    assert (await gate.get(COMMENT + "?_method=DELETE")).why == "NO_TOKEN"
    assert (await gate.post(COMMENT, headers={"Turnkeeper-Token": "made-up"})).why == "BAD_TOKEN"

    assert [request.raw_path for request in tickets.seen] == ["/api/issue/OPS-17?fields=a%2Cb", "/api/search"]
    await eventually(lambda: len(runs.refusals()) == 3)
    assert runs.refusals() == [f"http.refused.{reason}" for reason in ("no_target", "no_token", "bad_token")]


async def test_the_upstream_gets_a_key_and_the_fence_and_never_the_token(gate, tickets, runs):
    run = runs.start()
    basic = base64.b64encode(f"me:{run.token}".encode()).decode()
    forged = {
        "Turnkeeper-Fence": "9",
        "Connection": "X-Hop",
        "X-Hop": "1",
        "X-Original-URL": "/",
        "X-Kept": "1",
    }

    for way in {"X-Api-Key": run.token}, {"Authorization": f"Basic {basic}"}, {"Turnkeeper-Token": run.token}:
        assert (await gate.post(COMMENT, headers=way | forged)).status == 200
        await gate.get(COMMENT, headers=way)
    assert (await gate.get(f"/issue?key={run.token}")).why == "TOKEN_IN_URL"

    seen = repr([request.headers for request in tickets.seen])
    assert not any(text in seen for text in (run.token, basic, "X-Hop", "X-Original-URL"))
    assert len({request.headers["Idempotency-Key"] for request in tickets.mutations}) == 3
    fence = str(run.check("jira:OPS-17").holds[0].fence)
    assert all(each.headers.getall("Turnkeeper-Fence") == [fence] for each in tickets.mutations)
    assert all(each.headers["X-Kept"] for each in tickets.mutations)


async def test_no_spelling_of_a_path_gets_round_the_holder(gate, tickets, runs):
    await gate.post(COMMENT, runs.start())

    same = ["/ISSUE/ops-17", "/issue/Ops-17/", "//issue//OPS-17", "/%69ssue/OPS%2d17", "/issue/OPS%252d17"]
    same += ["/issue/OPS-17%2Fcomment", "/issue;a=b/OPS-17;c", "/issue/OPS-17%20", "/issue%5COPS-17"]
    astray = ["/issue/A/../OPS-17", "/issue/A/%2e%2E/OPS-17", "/issue/A/..;/OPS-17", "/issue/OPS-17%00"]
    for path in same:
        other = runs.start()
        assert (await gate.post(path, other)).why == "TARGET_HELD", path
        other.complete()
    for path in astray:
        assert (await gate.get(path)).why == "BAD_PATH", path
    assert (await gate.post("/issue/" + "x" * 600, runs.start())).why == "TOO_LARGE"

    assert len(tickets.seen) == 1


async def test_without_routes_the_upstream_is_one_target(start_gate, tickets, runs):
    gate, run = await start_gate(routes=[]), runs.start()

    await gate.post("/anything", run)

    assert [hold.target for hold in run.check().holds] == [f"http:127.0.0.1:{URL(tickets.url).port}"]


async def test_a_repeat_after_the_answer_really_runs_unless_it_has_the_same_key(gate, runs):
    run = runs.start()

    assert [await gate.number(run, key) for key in (None, None, "a", "a", "b", "a")] == [1, 2, 3, 3, 4, 3]
    assert (await gate.post(COMMENT, run, data="other", headers={"Idempotency-Key": "a"})).why == "KEY_REUSED"


async def test_a_repeat_while_the_first_is_open_shares_its_answer(gate, tickets, runs):
    run = runs.start()
    tickets.answering.clear()

    calls = [asyncio.create_task(gate.number(run, key)) for key in (None, None, "a")]
    await eventually(lambda: tickets.seen)
    await gate.get("/")
    tickets.answering.set()

    assert await asyncio.gather(*calls) == [1, 1, 1]
    assert await gate.number(run) == 2


async def test_a_repeat_after_an_answer_that_was_not_delivered_gets_that_answer(gate, tickets, runs):
    run = runs.start()
    tickets.answering.clear()
    impatient = asyncio.create_task(gate.number(run))
    await eventually(lambda: tickets.seen)
    impatient.cancel()
    await gate.get("/")
    tickets.answering.set()
    await eventually(lambda: states(runs, run) == ["succeeded"])

    assert [await gate.number(run), await gate.number(run)] == [1, 2]


async def test_a_later_attempt_gets_the_stored_answers_in_order_whatever_its_keys(gate, runs):
    run = runs.start()
    assert [await gate.number(run, key) for key in "ab"] == [1, 2]

    run = runs.next_attempt(run)

    assert [await gate.number(run, key) for key in "cdef"] == [1, 2, 3, 4]


async def test_a_gate_that_was_restarted_takes_the_first_repeat_for_a_retry_of_the_last_call(
    start_gate, runs
):
    run, first = runs.start(), await start_gate()
    assert [await first.number(run, key) for key in ("a", None)] == [1, 2]

    second = await start_gate()

    assert [await second.number(run, key) for key in (None, "a", None)] == [2, 1, 3]


async def test_a_form_is_the_same_call_under_another_boundary(gate, tickets, runs):
    run = runs.start()
    for content in b"a" * 300_000, b"a" * 300_000, b"b" * 300_000:
        await gate.post("/issue/OPS-17/attachments", run, data={"file": io.BytesIO(content)})
        run = runs.next_attempt(run) if run.attempt == 1 else run

    assert len(tickets.seen) == 2


async def test_a_timeout_is_unknown_until_someone_resolves_it(start_gate, tickets, runs):
    gate, run = await start_gate(timeout=1), runs.start()
    tickets.answering.clear()

    assert (await gate.post(COMMENT, run)).status == 504
    assert (await gate.post(COMMENT, run)).why == "UNKNOWN"
    run = runs.next_attempt(run)
    assert (await gate.post(COMMENT, run)).why == "UNKNOWN"
    [effect] = runs.keeper.effects()
    runs.keeper.resolve(effect.id, "succeeded", "It is there.")

    assert (await gate.post(COMMENT, run)).body == b"It is there."
    assert len(tickets.seen) == 1


async def test_a_put_whose_connection_breaks_is_not_sent_again(gate, tickets, runs):
    run = runs.start()
    await gate.get("/")

    assert (await gate.call("PUT", "/issue/OPS-17?hang_up=1", run)).why == "NO_ANSWER"
    assert (len(tickets.mutations), states(runs, run)) == (1, ["unknown"])


@pytest.mark.parametrize(("status", "runs_again"), [(429, True), (307, True), (503, True), (500, False)])
async def test_only_what_surely_did_not_happen_is_tried_again(start_gate, tickets, runs, status, runs_again):
    gate, run, key = await start_gate(not_done=[503]), runs.start(), {"Idempotency-Key": "a"}

    assert (await gate.post(COMMENT, run, headers=key | {"X-Status": str(status)})).status == status
    assert (await gate.post(COMMENT, run, headers=key)).status == (200 if runs_again else 409)
    assert len(tickets.seen) == 1 + runs_again


async def test_an_upstream_that_is_down_has_surely_done_nothing(namespace, runs):
    async with ticket_server() as ended:
        pass
    run = runs.start()

    async with gate_to(ended.url, namespace) as gate:
        assert (await gate.post(COMMENT, run)).why == "NOT_SENT"

    assert states(runs, run) == ["failed"]


async def test_in_an_outage_mutations_are_refused_and_what_was_under_way_is_not_lost(own_server, tickets):
    with Runs(own_server.default) as runs:
        run = runs.start()
        async with gate_to(tickets.url, own_server.default) as gate:
            tickets.answering.clear()
            under_way = asyncio.create_task(gate.number(run))
            await eventually(lambda: tickets.seen)
            await asyncio.to_thread(own_server.stop)
            tickets.answering.set()

            refused = await gate.post(COMMENT, run, data="other")
            assert refused.status == 503 and b"No server answers" in refused.body
            assert (await under_way, (await gate.get("/")).status) == (1, 200)
            await asyncio.to_thread(own_server.start)

            await eventually(lambda: states(runs, run) == ["succeeded"])
            await eventually(lambda: runs.refusals() == ["http.refused.unavailable"])
    assert len(tickets.mutations) == 1


async def test_an_intent_whose_answer_was_lost_does_not_block_the_retry(namespace, tickets, runs):
    run = runs.start()
    with Relay(namespace.server.address) as relay:
        server = SimpleNamespace(address=relay.address, key=namespace.server.key)
        async with gate_to(tickets.url, Namespace(server, namespace.name), patience=0) as gate:
            assert await gate.number(run) == 1
            relay.lose_answer_with(b"http POST")

            assert (await gate.post(COMMENT, run)).why == "UNAVAILABLE"
            await eventually(lambda: is_accepted(gate, run))

    assert states(runs, run) == ["succeeded"] * len(tickets.seen) == ["succeeded"] * 2


async def is_accepted(gate, run):
    return (await gate.post(COMMENT, run)).status == 200


async def test_the_credential_reaches_the_upstream_and_nobody_else(tickets, listening, runs, tmp_path):
    (file := tmp_path / "headers").write_bytes(
        f"\ufeff# Jira\r\nAuthorization: Bearer {SECRET} \r\n\r\n".encode()
    )
    gate, run = (
        Client(listening("gate", "http", "--upstream", tickets.url, "--credential", file)),
        runs.start(),
    )
    path = "/issue?echo=1&header.Set-Cookie=session"

    answers = [await gate.get(path, headers={"authorization": "mine"}), await gate.post(path, run)]

    assert [each.headers.getall("Authorization") for each in tickets.seen] == [[f"Bearer {SECRET}"]] * 2
    shown = [repr((each.headers, each.body)) for each in answers] + [
        runs.keeper.effects(run.dispatch)[0].output.text
    ]
    assert all("Bearer ****" in text and SECRET not in text for text in shown)
    assert not any("Set-Cookie" in each.headers for each in answers)
    assert (await gate.call("TRACE", "/")).status == 405


@given(st.lists(st.integers(0, 80), max_size=6))
def test_a_secret_is_masked_wherever_a_stream_is_cut(cuts):
    data, cuts = f"s3{SECRET} and {SECRET}s3cret".encode(), [0, *sorted(cuts), 99]

    async def chunks():
        for start, end in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            yield data[start:end]

    async def masked():
        return b"".join([chunk async for chunk in Credential(f"X-Key: {SECRET}").mask_stream(chunks())])

    assert asyncio.run(masked()) == data.replace(SECRET.encode(), b"*" * len(SECRET))


async def test_a_redirect_is_not_followed_and_leads_back_through_the_gate(gate, tickets):
    async with ticket_server() as elsewhere:
        places = {f"{tickets.url}/a": f"{gate.url}/a", "/api/a": "/a", elsewhere.url: elsewhere.url}
        for given_out, shown in places.items():
            response = await gate.get(f"/?header.Location={given_out}", headers={"X-Status": "302"})
            assert response.headers["Location"] == shown

    assert not elsewhere.seen


async def test_large_bodies_pass_whole_and_are_not_sent_twice(gate, tickets, runs):
    run, key, upload = runs.start(), {"Idempotency-Key": "a"}, bytes(range(256)) * 20_000

    async def streamed(times):
        for _ in range(times):
            yield upload

    sent = await gate.post("/issue/OPS-17", run, data=streamed(1), headers={"Expect": "100-continue"})
    first, retry = [await gate.post("/issue/OPS-17?size=5000000", run, headers=key) for _ in range(2)]

    assert (await sent.json())["sha256"] == hashlib.sha256(upload).hexdigest()
    assert (first.status, first.body) == (201, bytes(5_000_000))
    assert (retry.status, retry.why) == (201, "NOT_STORED")
    assert (await gate.post("/issue/OPS-17", run, data=streamed(11))).status == 413
    assert len(tickets.seen) == 2


@pytest.mark.parametrize("method", ["GET", "POST"])
async def test_events_are_passed_on_as_they_come(gate, tickets, runs, method):
    tickets.answering.clear()
    headers = {"Turnkeeper-Token": runs.start().token}

    async with aiohttp.request(method, f"{gate.url}/issue/OPS-17?events=1", headers=headers) as response:
        assert await response.content.readline() == b"first\n"
        tickets.answering.set()
        assert await response.read() == b"last\n"


async def test_a_malformed_request_is_refused_and_its_token_is_not_printed(gate, runs, caplog):
    token = runs.start().token
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(gate.url).port)

    writer.write(f"POST / HTTP/1.1\r\nHost: localhost\r\nTurnkeeper-Token: {token}\1\r\n\r\n".encode())

    assert b" 400 " in await reader.readline() and token not in caplog.text
    writer.close()


async def test_a_refusal_is_logged_even_if_its_target_is_no_name(gate, runs):
    assert (await gate.post("/issue/" + "x" * 600)).why == "NO_TOKEN"

    await eventually(lambda: runs.refusals() == ["http.refused.no_token"])


async def test_a_web_page_cannot_use_the_gate(gate, tickets):
    for sign in (
        {"Origin": "https://page.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "page.example"},
    ):
        assert (await gate.get("/", headers=sign)).why == "WEB_PAGE"

    assert not tickets.seen


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["--upstream", f"http://me:{SECRET}@127.0.0.1:1"], "--credential"),
        (["--listen", "0.0.0.0:0"], "loopback"),
        (["--target", "/issue/{key}=jira:{id}"], "no field {id}"),
        (["--credential", "-"], "Line 1 is not a header"),
    ],
)
def test_bad_settings_are_named_and_no_secret_is_quoted(namespace, options, complaint):
    usual = ["--upstream", "http://127.0.0.1:1", "--listen", "127.0.0.1:0"]

    done = namespace.cli("gate", "http", *usual, *options, input=SECRET)

    assert done.returncode == 2 and complaint in done.stderr and SECRET not in done.stderr


@pytest.mark.parametrize(
    ("missing", "use", "extra"),
    [
        ("aiohttp", "sys.argv[1:] = 'gate http --upstream x'.split(); main()", "http"),
        ("mcp", "sys.argv[1:] = 'mcp --as a'.split(); main()", "mcp"),
        ("psycopg", "import turnkeeper.gates.sql", "sql"),
    ],
)
async def test_a_missing_extra_is_named(missing, use, extra):
    program = f"import sys; sys.modules[{missing!r}] = None; from turnkeeper.cli import main; {use}"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, stderr=asyncio.subprocess.PIPE
    )

    assert f"pip install 'turnkeeper-client[{extra}]'".encode() in (await process.communicate())[1]
