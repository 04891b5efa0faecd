"""Every list gives each of its items once, in its order, whatever the size of a page."""

import pytest

from tests.server.plain import METHODS, refused, request_of
from turnkeeper.v1 import keeper_pb2 as api

COUNT = 6


async def pages_of(plain, method, page_size, **filters):
    pages, token = [], ""
    while token or not pages:
        assert len(pages) <= 4 * COUNT, "The list does not end."
        page = await plain(method, page_size=page_size, page_token=token, **filters)
        pages.append(getattr(page, method.removeprefix("List").lower()))
        token = page.next_page_token
    return pages


async def test_every_list_gives_each_item_once_and_in_order(keeper, plain):
    await keeper.policy("runner", max_live=COUNT)
    failed, running, children, effects = [], [], [], []
    for number in range(COUNT):
        with pytest.raises(ZeroDivisionError):
            async with keeper.enter("clerk", session="desk") as run:
                failed.append(run.dispatch)
                raise ZeroDivisionError
        entering = api.EnterRequest(work={"agent": "runner"}, child=True, call={"allow_duplicate": True})
        entering.lease.id, entering.lease.term_seconds = f"the-lease-{number}", 600
        running.append((await keeper.call(entering)).run)
    parent, root = keeper.adopt(running[0].token), running[0].message.dispatch
    for number in range(COUNT):
        children.append(await parent.spawn(f"helper-{number}", "Go.", create_agent=True))
        effects.append(await parent.begin_effect(f"step-{number}"))
        await parent.finish_effect(effects[-1], "unknown")
    runners, spawned = [run.message.dispatch for run in running], [child.dispatch for child in children]
    sessions = [each.session for each in (*running, *children)]
    lists = [
        ("ListAgents", {}, ["clerk", *(child.agent for child in children), "runner"]),
        ("ListSessions", {}, [*reversed(sessions), run.session]),
        ("ListSessions", {"agent": "Runner"}, sessions[:COUNT][::-1]),
        ("ListDispatches", {}, runners + spawned),
        ("ListDispatches", {"agent": "runner"}, runners),
        ("ListDispatches", {"running": True}, runners),
        ("ListDispatches", {"parent": root}, spawned),
        ("ListDispatches", {"parent": root, "agent": "helper-3"}, spawned[3:4]),
        ("ListDispatches", {"root": root}, spawned),
        ("ListDispatches", {"session": "desk", "agent": "clerk"}, failed[::-1]),
        ("ListDispatches", {"unsuccessful": True}, failed[::-1]),
        ("ListDispatches", {"parked": True}, []),
        ("ListEffects", {}, [effect.id for effect in effects]),
        ("ListEffects", {"dispatch": root}, [effect.id for effect in effects]),
    ]

    for method, filters, expected in lists:
        for size in 1, 2, 4, COUNT, 0:
            pages = await pages_of(plain, method, size, **filters)
            assert [name_of(item) for page in pages for item in page] == expected, (method, filters, size)
            assert max(map(len, pages)) <= (size or 100)


def name_of(item):
    return item.receipt.dispatch if hasattr(item, "receipt") else getattr(item, "id", None) or item.name


async def test_work_that_ends_between_two_pages_shifts_nothing(keeper, plain):
    sent = [(await keeper.send("clerk", "Go.", create_agent=True)).dispatch for _ in range(4)]
    first = await plain("ListDispatches", page_size=2)
    await keeper.cancel(sent[1])

    second = await plain("ListDispatches", page_size=2, page_token=first.next_page_token)

    assert [name_of(each) for each in (*first.dispatches, *second.dispatches)] == sent


@pytest.mark.parametrize("newest_first", [False, True])
async def test_the_log_is_paged_by_position_also_when_narrowed(keeper, plain, newest_first):
    sent = [
        await keeper.send("clerk", "Go.", create_agent=True, labels={"odd": str(n % 2)}) for n in range(COUNT)
    ]
    await keeper.close(sent[0].session)
    log = await keeper.events()
    odd = [receipt.dispatch for receipt in sent[1::2]]
    narrowings = [
        ({}, log),
        ({"dispatches": odd + odd}, [event for event in log if event.dispatch in odd]),
        ({"topic": "label:odd=1"}, [event for event in log if event.admitted.work.labels.get("odd") == "1"]),
    ]

    for filters, expected in narrowings:
        found, cursor = [], {}
        while page := (
            await plain("ListEvents", page_size=2, newest_first=newest_first, **filters | cursor)
        ).events:
            found += page
            cursor = {"before" if newest_first else "after": page[-1].position}
        assert found == (expected[::-1] if newest_first else expected), filters


@pytest.mark.parametrize("method", [name for name in METHODS if hasattr(request_of(name), "page_size")])
async def test_a_negative_page_size_is_refused(plain, method):
    assert "page_size" in (await refused(plain(method, page_size=-1))).message
