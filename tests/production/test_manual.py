"""docs/operations.md is true."""

import re
import subprocess

import pytest

import turnkeeper
from tests.support.manual import examples, read

PAGE = "docs/operations.md"


def test_each_alert_is_explained():
    alerts = re.findall(r"alert: (\w+)", read("deploy/alerts.yml"))

    assert sorted(alerts) == sorted(re.findall(r"^\| `(Turnkeeper\w+)`", read(PAGE), re.M))


def test_moving_to_another_database_keeps_work_effects_and_fences(namespace, start_fleet, tmp_path):
    [new_server] = start_fleet(1)
    with namespace.connect_sync() as keeper:
        waiting = keeper.send("builder", "Later.", create_agent=True)
        with keeper.enter("clerk", targets=["bank"]) as old:
            old.effect("pay", lambda: "paid", target="bank", scope="target")
    [steps] = [block.code for block in examples(PAGE, languages=["shell"]) if "--restore" in block.code]
    steps = re.sub(r"postgresql://\S+", '"$NEW"', steps)

    subprocess.run(
        ["sh", "-ec", steps], env=namespace.environment(NEW=new_server.database_url), cwd=tmp_path, check=True
    )

    new_server.stop()
    with new_server.start().default.connect_sync(namespace=namespace.name) as keeper:
        assert keeper.wait(waiting.dispatch, until="stored").state == "pending"
        with keeper.enter("clerk", targets=["bank"]) as new:
            assert new.proto.holds[0].fence > old.proto.holds[0].fence
            assert new.effect("pay", lambda: "twice", target="bank", scope="target").text == "paid"
        with pytest.raises(turnkeeper.BadToken):
            keeper.adopt(old.token).check()
