"""In a real Chromium."""

import subprocess

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from scripts import chromium
from tests.console.viewer import every_page, new_key, signed_in, unknown_effect
from tests.support.server import TURNKEEPER
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.skipif(not chromium.find(), reason="there is no Chromium on the PATH")
expect.set_options(timeout=PATIENCE * 1000)

HTML = "<img src=x onerror=alert(1)>\"'></svg></title><script>alert(2)</script>"


# Not for the whole session: while Playwright is open, this thread can start no other event loop.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium.find(), args=chromium.ARGUMENTS)


@pytest.fixture
def page(browser):
    """Fails its test on a script's error, a breach of the content policy, or a call to another host."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda call: "http://127.0.0.1:" in call.url or faults.append(call.url))
        yield page
    assert not faults


@pytest.fixture
def look(page, viewer, namespace):
    """Opens an address. The first time, it signs in there as the operator `look.name`."""

    def look(path):
        first = page.url == "about:blank"
        page.goto(f"http://{viewer.host}{viewer.address(path)}")
        if first:
            page.get_by_label("Key").fill(key)
            page.keyboard.press("Enter")
        page.wait_for_selector("#top")

    look.name, key = new_key(namespace, "operator")
    return look


def test_an_empty_console_says_what_to_type_and_then_shows_a_runs_progress_arrive(page, look, client):
    look("/")
    expect(page.locator("pre")).to_contain_text("turnkeeper work echo -- cat")
    with client.enter("builder", "Build batch C") as run:
        for step in "Compiling", "Linking":
            run.progress(step)
            expect(page.locator("#agent-builder .progress")).to_contain_text(step)
    expect(page.locator("#other-builder")).to_contain_text("idle")


def test_closing_a_session_first_says_what_it_stops_and_then_ends_its_process(
    page, look, client, namespace, tmp_path
):
    pid = tmp_path / "pid"
    command = [TURNKEEPER, "work", "sleeper", "--", "sh", "-c", f"echo $$ > {pid}; exec sleep 600"]
    with subprocess.Popen(command, env=namespace.environment()) as worker:
        try:
            receipt = client.send("sleeper", "Sleep on it", sender="planner", create_agent=True)
            client.send("sleeper", "And then this", sender="planner")
            process = psutil.Process(int(until(lambda: pid.exists() and pid.read_text().strip())))
            look("/sessions")
            row = page.locator(f"#{receipt.session}")
            expect(row).to_contain_text("agent planner")
            row.get_by_role("link", name="sleeper").click()
            page.get_by_role("link", name="Close…").click()
            expect(page.locator("main")).to_contain_text("This cancels 2 dispatches and stops 1 live run")
            expect(page.locator("main")).to_contain_text("And then this")
            assert process.is_running()

            page.get_by_role("button", name="Close this session").click()
            expect(page.locator("h1")).to_contain_text("closed")
            until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
        finally:
            worker.terminate()
    assert [e.session_closed.by for e in client.events() if e.HasField("session_closed")] == [look.name]


def test_an_unknown_effect_is_resolved_and_the_run_gets_that_answer(page, look, client):
    with client.enter("billing", "Refund order 7") as run:
        unknown_effect(run)
        look("/")
        expect(page.locator("#trouble")).to_contain_text("billing may have done refund on payments")
        page.get_by_role("link", name="Resolve…").click()
        page.get_by_label("It happened").check()
        page.get_by_label("Output").fill("re_123")
        page.get_by_role("button", name="Resolve").click()
        expect(page.locator("#effects")).to_contain_text("succeeded")
        assert run.effect("refund", lambda: "paid twice", target="payments").text == "re_123"
    assert [e.effect_ended.by for e in client.events() if e.HasField("effect_ended")][-1] == look.name


def test_html_in_any_body_or_name_is_text_on_every_page_and_fits_a_phone(page, look, client):
    name = HTML + "长" * 100
    page.set_viewport_size({"width": 375, "height": 700})
    with client.enter(name, HTML, session=name, key=name, labels={name: name}, sender=name) as run:
        run.progress(HTML)
        unknown_effect(run, name, name)
        run.note(name, target=name, refused=True)
        look("/namespaces")
        for address in every_page(run, name, client.effects()[0].id):
            look(address)
            assert page.locator("main img, main script").count() == 0, address
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), address
            if address not in ("/namespaces", "/send"):
                assert HTML in page.locator("main").text_content(), address


def test_an_update_keeps_the_focus_the_caret_a_half_typed_message_and_a_selection(page, look, client):
    with client.enter("writer", "Draft the letter") as run:
        look(f"/sessions/{run.session}")
        page.get_by_label("If busy").select_option("steer")
        box = page.get_by_label("Message")
        box.fill("Half a thought")
        page.keyboard.press("Home")
        client.send("writer", "Something else", session=run.session)
        expect(page.locator("article")).to_have_count(2)
        page.keyboard.type("> ")
        expect(box).to_have_value("> Half a thought")
        expect(page.get_by_label("If busy")).to_have_value("steer")

        run.progress("First words")
        page.get_by_text("First words").select_text()
        run.progress("Last words")
        client.send("writer", "A third", session=run.session)
        expect(page.locator("article")).to_have_count(3)
        assert page.evaluate("getSelection().toString()") == "First words"
        box.click()
        expect(page.locator(".progress")).to_contain_text("Last words")


def test_a_link_keeps_the_focus_while_rows_change_and_pass_each_other(page, look, client):
    with (
        client.worker() as worker,
        client.enter("one", targets=["a"]) as one,
        client.enter("two", targets=["b"]),
    ):
        worker.agent("builder")(lambda run: run.sleep(600))
        first = client.send("builder", "First", session="x", targets=["b"], create_agent=True)
        second = client.send("builder", "Second", session="y", targets=["a"])
        look("/agent?name=builder")
        link = page.locator(f"#open-{first.dispatch}").get_by_role("link", name="session")
        link.focus()
        one.complete()
        expect(page.locator(".row").first).to_have_id(f"open-{second.dispatch}")
        expect(link).to_be_focused()
        client.cancel(first)
        client.cancel(second)


def test_a_message_is_sent_and_found_by_keyboard_alone(page, look, client):
    client.policy("builder")
    look("/send")
    while not page.evaluate("document.activeElement.name == 'agent'"):
        page.keyboard.press("Tab")
    for text, key in ("bilder", "Tab"), ("Build it", "Tab"), ("", "Tab"), ("batch-C", "Enter"):
        page.keyboard.type(text)
        page.keyboard.press(key)
    expect(page.locator("#send .error")).to_contain_text("builder")
    expect(page.get_by_label("Message")).to_have_value("Build it")
    for _ in range(3):
        page.keyboard.press("Shift+Tab")
    page.keyboard.type("builder")
    page.keyboard.press("Control+Enter")
    expect(page.locator("article")).to_contain_text(f"person {look.name}")
    [sent] = client.dispatches(bodies=True)
    assert (sent.message.body.data, sent.message.provenance.key_name) == (b"Build it", look.name)

    page.keyboard.type("/batch-C\n")
    expect(page.locator("#steps")).to_contain_text("Build it")
    assert "q=batch-C" in page.url
    page.go_back()
    expect(page.locator("article")).to_contain_text("Build it")


def test_a_body_of_any_bytes_downloads_as_it_is(page, look, client):
    data = bytes(range(256)) * 4096
    look(f"/dispatches/{client.send('store', data, create_agent=True).dispatch}")
    expect(page.locator("#message")).to_contain_text("1.0 MiB, not text")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.path().read_bytes() == data


def test_the_printed_link_signs_in_and_leaves_no_secret_behind(page, own_server):
    link = own_server.started["console"]
    page.goto(link)
    expect(page.locator("#top")).to_contain_text("local · operator")
    assert page.url == link.partition("#")[0]
    assert page.context.cookies() == []
    assert own_server.key not in link + page.evaluate("JSON.stringify(localStorage)")

    page.get_by_role("button", name="Sign out").click()
    page.wait_for_selector("#sign-in")
    page.goto(link)
    expect(page.locator(".error")).to_contain_text("That link has been used")

    page.get_by_label("Key").fill(own_server.key)
    page.keyboard.press("Enter")
    page.wait_for_selector("#top")
    own_server.stop()
    expect(page.locator("#outage")).to_contain_text("out of date")


def test_a_page_of_another_origin_reads_nothing_even_with_a_ticket(browser, namespace):
    viewer = signed_in(namespace)
    attempt = """([address, ticket]) => fetch(address, {headers: {authorization: `Bearer ${ticket}`}})
        .then((response) => response.status, () => "blocked")"""
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        for host, result in (viewer.host, 200), (viewer.host.replace("127.0.0.1", "localhost"), "blocked"):
            page.goto(f"http://{host}/")
            assert page.evaluate(attempt, [f"http://{viewer.host}/", viewer.ticket]) == result
