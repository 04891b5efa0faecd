"""Malformed export files, thrown at `replay` and `verify`."""

import asyncio
import gzip
import random
import resource
import subprocess

import pytest
from click.testing import CliRunner

from tests.production.test_overload import SPARE_BYTES, fill
from tests.support.server import TURNKEEPER, clean_environment
from turnkeeper import exports
from turnkeeper_server.commands.replay import replay
from turnkeeper_server.commands.verify import verify
from turnkeeper_server.demo import INCIDENTS


@pytest.fixture(scope="module")
def sound(server, tmp_path_factory):
    namespace, path = server.new_namespace(), tmp_path_factory.mktemp("exports") / "sound"

    async def play():
        async with namespace.connect() as keeper:
            await INCIDENTS[-1].play(keeper)

    asyncio.run(play())
    assert namespace.cli("log", "--export", path).returncode == 0
    return path


def statuses(path):
    """Of both commands. A failure is one sentence of the command's own, never an exception."""
    results = [CliRunner().invoke(command, [str(path)]) for command in (replay, verify)]
    for result in results:
        if not isinstance(result.exception, SystemExit | None):
            raise result.exception
        assert result.output.strip()
    return [result.exit_code for result in results]


def mangled(data, seeded):
    at = seeded.randrange(len(data))
    return data[:at] + seeded.choice([b"", bytes([data[at] ^ seeded.randrange(1, 256)]) + data[at + 1 :]])


def test_the_sound_file_passes(sound):
    assert statuses(sound) == [0, 0]


def test_a_damaged_or_cut_file_is_refused(sound, tmp_path):
    seeded, data = random.Random(0), sound.read_bytes()
    for _ in range(40):
        # gzip's first ten bytes are not covered by its checksum, and mean little.
        (tmp_path / "bad").write_bytes(data[:10] + mangled(data[10:], seeded))
        assert statuses(tmp_path / "bad") == [1, 1]


def test_damage_under_a_good_checksum_never_crashes(sound, tmp_path):
    seeded, data, seen = random.Random(0), gzip.decompress(sound.read_bytes()), set()
    for _ in range(100):
        (tmp_path / "bad").write_bytes(gzip.compress(mangled(data, seeded), 1))
        seen.update(statuses(tmp_path / "bad"))

    assert {1} <= seen <= {0, 1}


def test_an_event_with_a_field_of_a_later_version_is_refused_and_not_read_without_it(sound, tmp_path):
    pages = list(exports.read(sound))
    pages[0].events[0].MergeFromString(b"\xc0\x3e\x01")  # Field 1000 is 1.
    exports.write(tmp_path / "later", pages)

    assert "needs a later Turnkeeper" in CliRunner().invoke(replay, [str(tmp_path / "later")]).output


def test_well_formed_events_that_make_no_sense_never_crash(sound, tmp_path):
    seeded, seen = random.Random(0), set()
    for _ in range(150):
        pages = list(exports.read(sound))
        event = seeded.choice(pages[0].events)
        position = event.position
        how = seeded.choice(["another", "its detail", "all of it"])
        if how == "another":
            event.CopyFrom(seeded.choice(pages[0].events))
        else:
            fill(getattr(event, event.WhichOneof("kind")) if how == "its detail" else event, seeded)
        event.position = position
        exports.write(tmp_path / "bad", pages)
        seen.update(statuses(tmp_path / "bad"))

    assert {1} <= seen <= {0, 1}


@pytest.mark.parametrize("start", [b"", b"turnkeeper export 1\n", b"turnkeeper export 1\n\xff\xff\xff\xff"])
def test_a_file_that_unpacks_without_end_is_refused_under_a_memory_cap(tmp_path, start):
    (tmp_path / "bomb").write_bytes(gzip.compress(start) + gzip.compress(bytes(2**24)) * 500)
    limit = f"ulimit -d {SPARE_BYTES // 1024}" if hasattr(resource, "prlimit") else "true"
    command = ["sh", "-c", f'{limit} && exec "$@"', "sh", TURNKEEPER, "replay", tmp_path / "bomb"]

    done = subprocess.run(command, env=clean_environment(), capture_output=True, text=True, timeout=40)

    assert done.returncode == 1
    assert done.stderr.startswith(f"turnkeeper: {tmp_path / 'bomb'} ")
