"""`turnkeeper adapter`. Every test has a HOME of its own, and no runtime is started."""

import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.server import TURNKEEPER, clean_environment
from turnkeeper import BadSettings
from turnkeeper.adapters.openclaw import install as openclaw
from turnkeeper.adapters.openclaw import settings

PLUGINS = {
    "qwenpaw": ".qwenpaw/plugins/turnkeeper",
    "openclaw": ".openclaw/extensions/turnkeeper",
    "claude-code": ".claude/skills/turnkeeper",
}
ENTRY = {"enabled": True, "hooks": {"allowConversationAccess": True}}


@pytest.fixture
def home(tmp_path):
    for name in ".qwenpaw/config.json", ".openclaw/openclaw.json", ".claude/settings.json":
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text('{\n  "theme": "dark"\n}\n')
    return tmp_path


def adapter(home, *arguments, **variables):
    runtimes = ("QWENPAW_", "OPENCLAW_", "CLAUDE_")
    environment = {k: v for k, v in clean_environment().items() if not k.startswith(runtimes)}
    environment |= {"HOME": str(home)} | variables
    return subprocess.run(
        [TURNKEEPER, "adapter", *arguments], env=environment, capture_output=True, text=True
    )


def files(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", PLUGINS)
def test_uninstall_leaves_every_file_as_it_was_and_no_secret_is_recorded(home, name):
    before = files(home)
    variables = {
        "TURNKEEPER_ADDRESS": "127.0.0.1:1",
        "TURNKEEPER_KEY": "secret",
        "TURNKEEPER_TOKEN": "secret",
    }

    installed = adapter(home, "install", name, "--json", **variables)

    assert json.loads(installed.stdout)["folder"] == str(home / PLUGINS[name])
    record = json.loads((home / PLUGINS[name] / "turnkeeper.json").read_text())
    assert record["environment"] == {"TURNKEEPER_ADDRESS": "127.0.0.1:1"}
    assert adapter(home, "uninstall", name).returncode == 0
    assert files(home) == before


def test_the_runtimes_own_variable_says_where_it_lives(home):
    adapter(home, "install", "qwenpaw", QWENPAW_WORKING_DIR=str(home / "elsewhere"))

    assert (home / "elsewhere/plugins/turnkeeper/plugin.json").exists()


@pytest.mark.parametrize("verb", ["install", "uninstall"])
def test_someone_elses_folder_is_never_replaced(home, verb):
    (home / PLUGINS["claude-code"]).mkdir(parents=True)
    (home / PLUGINS["claude-code"] / "SKILL.md").write_text("Mine.")
    before = files(home)

    refused = adapter(home, verb, "claude-code")

    assert refused.returncode == 2 and "was not made by" in refused.stderr
    assert files(home) == before


def test_a_malformed_target_rule_installs_nothing(home):
    refused = adapter(home, "install", "claude-code", "--target", "jira:{issue}")

    assert refused.returncode == 2 and "TOOL=TARGET" in refused.stderr
    assert not (home / PLUGINS["claude-code"]).exists()


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OPENCLAW_CONFIG_PATH", raising=False)
    return tmp_path / "openclaw.json"


@pytest.mark.parametrize(
    "text",
    [
        "{}",
        "\ufeff{\r\n\t// plugins: { is a comment\r\n\tgateway: {port: 1,},\r\n}\r\n",
        "/* mine */ {plugins: { // none yet\n}, url: 'http://a//b\\'}'}",
        "{\n  plugins: {\n    allow: ['voice'], // só esta\n    entries: {\n    },\n  },\n}",
    ],
)
def test_openclaws_settings_keep_their_comments_and_layout(config, text):
    config.write_bytes(text.encode())
    config.chmod(0o640)

    openclaw.install(config.parent)
    once = config.read_bytes()
    openclaw.install(config.parent)

    assert config.read_bytes() == once
    assert settings.find(once.decode(), ["plugins", "entries", "turnkeeper", "enabled"]).word == "true"
    openclaw.uninstall(config.parent)
    assert (config.read_bytes(), config.stat().st_mode & 0o777) == (text.encode(), 0o640)


@pytest.mark.parametrize(("allowed", "afterwards"), [([], []), (["voice"], ["turnkeeper", "voice"])])
def test_openclaws_list_of_allowed_plugins_shuts_out_no_more_and_no_fewer(config, allowed, afterwards):
    config.write_text(json.dumps({"plugins": {"allow": allowed}}))

    openclaw.install(config.parent)

    assert json.loads(config.read_text())["plugins"] == {
        "allow": afterwards,
        "entries": {"turnkeeper": ENTRY},
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n"a": 1\n"b": 2}', "line 3 is not JSON5"),
        ("", "line 1 is not JSON5"),
        ("{plugins: []}", "plugins is not an object"),
        ("{plugins: {enabled: false}}", "plugins.enabled is false"),
        ("{plugins: {deny: ['turnkeeper']}}", "plugins.deny"),
        (None, "Set OpenClaw up first"),
    ],
)
def test_settings_that_cannot_take_the_plugin_are_left_alone(config, text, cause):
    if text is not None:
        config.write_text(text)
    before = files(config.parent)

    with pytest.raises(BadSettings, match=cause):
        openclaw.install(config.parent)
    assert files(config.parent) == before


VALUES = st.recursive(
    st.none() | st.integers() | st.text("a/*\"\\'{},\n é"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab:/"), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.dictionaries(st.text("abc", min_size=1), VALUES, min_size=1, max_size=4), st.sampled_from([None, 2])
)
def test_any_member_can_be_taken_out_of_a_file_that_openclaw_has_rewritten(members, indent):
    text = json.dumps(members, indent=indent)

    for key in members:
        rest = settings.remove(text, [], settings.find(text, [key]))
        assert json.loads(rest) == {name: value for name, value in members.items() if name != key}
