"""The timeline tells what the log holds."""

import asyncio
import itertools
import re

import pytest

from tests.simulation.world import simulate
from turnkeeper_server import demo
from turnkeeper_server.console.activity import Activity
from turnkeeper_server.console.picture import Picture
from turnkeeper_server.console.scenes import scenes_of


async def test_each_incident_is_a_picture_that_says_what_happened(viewer, keeper):
    await asyncio.gather(*(incident.play(keeper) for incident in demo.INCIDENTS))
    page = viewer.page("/timeline")
    assert page.html.count("<figure") == 5
    for words in (
        "and ran one at a time, in 1 session. 3 effects succeeded.",
        "7 runs, 1 at a time",
        "1 message was steered into a live run.",
        "1 duplicate was folded.",
        "1 run returned, and its dispatch waited for joined work. 2 calls were refused.",
    ):
        assert words in page.text

    holders = viewer.page("/target", name="git:/srv/storefront").text.partition("Holders")[2]
    fences = [int(fence) for fence in re.findall(r"\b\d{16}\b", holders)]
    assert (len(fences), fences) == (7, sorted(fences, reverse=True))

    last = await keeper.get_dispatch("batch-E", agent="builder")
    tree = viewer.page(f"/trees/{last.receipt.dispatch}").text.partition("Who started what")[2]
    assert re.findall(r"builder Build batch (\w)", tree) == ["C", "D", "E"]
    assert tree.count("completed") == 11


def test_a_run_that_began_long_ago_is_still_in_the_picture(viewer, client):
    with client.enter("patient", "The long job", targets=["repo"]) as run:
        for _ in range(55):
            client.send("patient", "Go", session=run.session, targets=["repo"])
        for address in "/timeline", f"/timeline?session={run.session}", "/target?name=repo":
            assert "patient: The long job (live)" in viewer.page(address).text


@pytest.mark.parametrize("seed", (1, 2, 3))
def test_any_log_is_drawn_with_every_run_and_with_no_bar_over_another(seed):
    log = simulate(seed).network.writer.store.log
    pictures = [Picture(scene) for scene in scenes_of(Activity(log))]
    drawn = [box.span.run for picture in pictures for box in picture.boxes if box.span.kind == "run"]
    assert drawn
    assert sorted(drawn) == sorted(event.run_started.run for event in log if event.HasField("run_started"))
    for picture in pictures:
        assert all(0 <= box.x <= box.right <= picture.width for box in picture.boxes)
        bars = sorted((box.y, box.x, box.right) for box in picture.boxes if box.height)
        assert all(one[0] < other[0] or one[2] <= other[1] for one, other in itertools.pairwise(bars))
