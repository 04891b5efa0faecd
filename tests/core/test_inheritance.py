import pytest


@pytest.fixture(autouse=True)
def _workers(core):
    core.worker("payer", "clerk", max_live=3)


def test_work_that_retakes_a_freed_key_inherits_the_effects_of_every_earlier_try(core):
    first = core.start("payer", "A", key="invoice")
    first.effect("mail")
    first.begin("pay")
    first.fail()
    core.start("payer", "B", key="invoice").fail()
    third = core.start("payer", "C", key="invoice")
    assert (third.verdict("mail"), third.verdict("pay")) == ("done", "unknown")
    assert [effect.key for effect in third.history.effects] == ["mail", "pay"]


def test_work_that_is_done_again_on_purpose_repeats_its_effects_but_never_a_doubtful_one(core):
    first = core.start("payer", "A", key="invoice")
    first.effect("mail")
    first.effect("pay", state="unknown")
    first.complete()
    again = core.start("payer", "B", key="invoice", again=True)
    assert (again.verdict("mail"), again.verdict("pay")) == ("proceed", "unknown")


def test_a_resume_of_unsuccessful_work_inherits_its_effects(core):
    first = core.start("payer", "A", session="ticket")
    first.begin("pay")
    first.fail()
    core.resume("payer", "B", session="ticket")
    assert core.run("B").verdict("pay") == "unknown"


def test_a_resume_of_completed_work_starts_afresh(core):
    first = core.start("payer", "A", session="ticket")
    first.effect("mail")
    first.complete()
    core.resume("payer", "B", session="ticket")
    assert core.run("B").verdict("mail") == "proceed"


def test_a_resume_that_replaces_a_run_inherits_what_that_left_open(core):
    first = core.start("payer", "A", session="ticket")
    first.begin("pay")
    core.resume("payer", "B", session="ticket", if_busy="replace")
    first.complete()
    assert core.run("B").verdict("pay") == "unknown"


def test_each_child_of_the_heir_meets_the_effects_of_the_child_that_it_repeats(core):
    first = core.start("payer", "A", key="payroll")
    for name, state in (("pay Ada", "succeeded"), ("pay Bob", "unknown"), ("pay Cyd", "failed")):
        first.spawn("clerk", name)
        core.run(name).effect("pay", state=state)
        core.run(name).complete()
    first.fail()
    second = core.start("payer", "B", key="payroll")
    verdicts = []
    for name in ("pay Ada", "pay Bob", "pay Cyd"):
        second.spawn("clerk", name)
        verdicts.append(core.run(name).verdict("pay"))
    assert verdicts == ["done", "unknown", "proceed"]


def test_an_heir_that_does_a_childs_work_itself_meets_the_childs_doubtful_effect(core):
    first = core.start("payer", "A", key="invoice")
    first.spawn("clerk", "child")
    core.run("child").effect("pay", state="unknown")
    first.fail()
    core.run("child").complete()
    assert core.start("payer", "B", key="invoice").verdict("pay") == "unknown"


def test_a_doubtful_effect_that_was_begun_again_for_another_is_inherited_like_ones_own(core):
    first = core.start("payer", "A", key="payroll")
    first.effect("pay", state="failed")
    first.fail()
    second = core.start("payer", "B", key="payroll")
    second.spawn("clerk", "child", key="invoice")
    core.run("child").effect("pay", state="unknown")
    core.run("child").fail()
    assert core.start("clerk", "sent again", key="invoice").verdict("pay") == "unknown"


def test_a_late_result_that_reports_an_inherited_effect_is_logged_before_its_target_is_freed(core):
    lost = core.worker("shipper", attempts=1)
    first = core.start("shipper", "A", key="parcel")
    first.effect("ship", "depot", state="failed")
    first.fail()
    second = core.start("shipper", "B", key="parcel")
    begun = second.begin("ship", "depot")
    lost.freeze()
    core.pass_time(31)
    report = {"effect": begun.effect, "state": "EFFECT_STATE_SUCCEEDED"}
    assert second.complete("shipped", effects=[report]).late
    assert [event.WhichOneof("kind") for event in core.writer.store.log[-3:]] == [
        "effect_ended",
        "late_result",
        "target_released",
    ]
