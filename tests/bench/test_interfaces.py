from click.testing import CliRunner

from bench.features import FEATURES
from bench.suites.interfaces import INTERFACES, main


def test_every_feature_is_timed_through_every_interface_that_has_it():
    result = CliRunner().invoke(main, ["--scale", "0.001", "--seconds", "0", "--rounds", "1"])

    assert result.exit_code == 0, repr(result.exception)
    lines = result.stdout.splitlines()
    timed = {line.split("|")[1].strip() for line in lines if line.startswith("|")}
    assert timed >= {feature.name for feature in FEATURES}
    assert set(lines) >= set(INTERFACES)


def test_a_choice_of_nothing_is_refused_before_anything_starts():
    result = CliRunner().invoke(main, ["--only", "telegraph"])

    assert result.exit_code == 2 and "--only" in result.stderr
