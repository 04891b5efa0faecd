import ast
import re
from pathlib import Path

import pytest

import turnkeeper_server
from tests.core.transcript import refused

# Calls that make a refusal, and which argument holds its sentences.
MAKERS = {"Refusal": 1, "invalid": 1, "too_large": 4}
ADVICE = re.compile(
    # A sentence in the imperative, or one such as "To wait for it, declare it."
    r"(^|[.?X] )(Ask|Begin|Check|Choose|Create|Delete|Do|Drop|Give|Leave|Let|List|Make|Name|Pass|Queue"
    r"|Release|Remove|Repeat|Run|Send|Set|Start|Stop|Store|Try|Unset|Upgrade|Use|Wait)\b|\. To [^.]+, "
)


def wordings(node, scope):
    """Each text that an expression can give. What cannot be followed within its file is an X."""
    match node:
        case ast.Constant(value=str(text)):
            return [text]
        case ast.JoinedStr(values=parts):
            texts = [""]
            for part in parts:
                texts = [text + more for text in texts for more in wordings(part, scope)]
            return texts
        case ast.FormattedValue(value=value):
            return wordings(value, scope)
        case ast.IfExp(body=one, orelse=other):
            return wordings(one, scope) + wordings(other, scope)
        case ast.Name(id=name):
            assigned = [n for n in ast.walk(scope) if isinstance(n, ast.Assign)]
            values = [n.value for n in assigned if getattr(n.targets[0], "id", "") == name]
            return [text for value in values for text in wordings(value, scope)] or ["X"]
    return ["X"]


def refusals_in_the_source():
    for path in sorted(Path(turnkeeper_server.__file__).parent.rglob("*.py")):
        for function in ast.walk(ast.parse(path.read_text())):
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef) and function.name not in MAKERS:
                for call in ast.walk(function):
                    if isinstance(call, ast.Call):
                        maker = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
                        if maker in MAKERS and len(call.args) > MAKERS[maker]:
                            yield f"{path.name}:{function.name}", wordings(call.args[MAKERS[maker]], function)


def test_every_refusal_in_the_source_says_what_to_do_next():
    found = list(refusals_in_the_source())
    assert len(found) > 50
    # These pass on a sentence that `deadlocks._told` made, which the next test reads.
    passed_on = {"deadlocks.py:refusal", "waits.py:_fails_as_deadlock"}
    mute = [(place, text) for place, texts in found for text in texts if not ADVICE.search(text)]
    mute = [(place, text) for place, text in mute if place not in passed_on]
    assert mute == [], "End each with what its reader should do, or add its verb to ADVICE."


def test_a_deadlock_says_what_to_do_next(core):
    core.worker("a")
    with refused("deadlock") as refusal:
        core.start("a", "task").ask("a", "question")
    assert ADVICE.search(refusal.message)


@pytest.mark.parametrize("text", ["There is no such session.", "`agent` is empty.", "X is held by X"])
def test_a_sentence_that_only_says_what_is_wrong_is_no_advice(text):
    assert not ADVICE.search(text)


def test_repeats_of_a_refusal_are_counted_so_that_a_looping_client_cannot_fill_the_log(core):
    core.worker("a")
    run = core.start("a", "A")
    run.complete()
    for _ in range(150):
        with refused("stale_token"):
            run.check()
    assert [event.count for event in core.events("refused")] == [1, 10, 100]


def test_a_looping_client_cannot_fill_the_log_by_varying_the_target(core):
    core.worker("a")
    run = core.start("a", "A")
    run.complete()
    for number in range(300):
        with refused("stale_token"):
            run.check(str(number))
    assert len(core.events("refused")) < 110


def test_repeats_of_a_collision_tell_each_party_once(core):
    core.worker("a", "b")
    holder, comer = core.start("a", "A", targets=["repo"]), core.start("b", "B")
    for _ in range(20):
        with refused("target_held"):
            comer.check("repo", take=True)
    assert (len(holder.notices), len(core.events("refused"))) == (1, 2)


def test_repeats_of_a_gates_own_refusal_are_counted_and_its_facts_are_all_logged(core):
    for number in range(12):
        core.note("git.commit", refused=True)
        core.note("git.commit", labels={"hash": str(number)})
    assert [event.count for event in core.events("noted") if event.refused] == [1, 10]
    assert sum(not event.refused for event in core.events("noted")) == 12
