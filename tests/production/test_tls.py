import subprocess
from pathlib import Path

import pytest

import turnkeeper
from tests.support.server import TURNKEEPER, clean_environment


class Authority:
    def __init__(self, folder, name):
        self.folder = folder
        self.cert, self.key = self._make(name)

    def _make(self, name, *options):
        cert, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2".split()  # noqa: SIM905
        command += ["-subj", f"/CN={name}", "-out", cert, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return str(cert), str(key)

    def issue(self, name, *hosts):
        names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in hosts or ["localhost"])
        leaf = "basicConstraints=CA:FALSE"
        return self._make(name, "-CA", self.cert, "-CAkey", self.key, "-addext", names, "-addext", leaf)


def dial(server, **options):
    address = server.address.replace("127.0.0.1", "localhost")
    return turnkeeper.connect(address, key=server.key, token="", namespace="", **options)


async def is_turned_away(server, **options):
    """One try, however long it takes."""
    async with dial(server, connect_timeout=0, patience=0, **options) as keeper:
        try:
            await keeper.agents()
        except turnkeeper.Unavailable:
            return True
    return False


async def test_with_mutual_tls_servers_forward_and_only_callers_with_a_certificate_get_in(
    start_fleet, tmp_path
):
    ours, foreign = Authority(tmp_path, "ours"), Authority(tmp_path, "foreign")
    cert, key = ours.issue("server")
    options = ["--tls-cert", cert, "--tls-key", key, "--tls-client-ca", ours.cert, "--tls-ca", ours.cert]
    fleet = start_fleet(2, *options, "--tls-name", "localhost")
    good, bad = (
        dict(zip(("tls_cert", "tls_key"), a.issue(n), strict=True)) for a, n in ((ours, "a"), (foreign, "b"))
    )

    for number, server in enumerate(fleet, 1):
        async with dial(server, tls_ca=ours.cert, connect_timeout=30, **good) as keeper:
            await keeper.policy(f"agent-{number}")
            assert len(await keeper.agents()) == number
    assert not await is_turned_away(fleet[0], tls_ca=ours.cert, **good)
    assert await is_turned_away(fleet[0])
    assert await is_turned_away(fleet[0], tls_ca=ours.cert)
    assert await is_turned_away(fleet[0], tls_ca=ours.cert, **bad)


async def test_a_renewed_certificate_is_served_without_a_restart_and_a_broken_one_is_not(
    start_fleet, tmp_path
):
    old, new = Authority(tmp_path, "old"), Authority(tmp_path, "new")
    cert, key = old.issue("server")
    for path in map(Path, (cert, key)):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")  # As Windows saves it.
    [server] = start_fleet(1, "--tls-cert", cert, "--tls-key", key, "--local-listen", "127.0.0.1:0")

    async def is_served_under(authority):
        async with dial(server, tls_ca=authority.cert, connect_timeout=30) as keeper:
            return await keeper.agents() == []

    assert await is_served_under(old)
    assert await is_turned_away(server, tls_ca=new.cert)
    new.issue("server")
    assert await is_served_under(new)
    (tmp_path / "server.crt").write_text("half written")
    assert await is_served_under(new)
    async with turnkeeper.connect(server.started["localAddress"], key=server.key, token="") as local:
        assert await local.agents() == []


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--listen 0.0.0.0:0", "Give --tls-cert and --tls-key"),
        ("--tls-cert one.crt", "needs both"),
        ("--tls-cert one.crt --tls-key two.key", "not a certificate and its key"),
        ("--tls-cert one.crt --tls-key one.key --tls-client-ca one.key", "holds no certificate"),
        ("--tls-cert one.crt --tls-key one.key --local-listen 0.0.0.0:0", "not a loopback address"),
    ],
)
def test_a_server_does_not_start_with_tls_that_is_missing_or_wrong(tmp_path, options, cause):
    Authority(tmp_path, "one"), Authority(tmp_path, "two")
    environment = clean_environment(TURNKEEPER_HOME=str(tmp_path / "home"), TURNKEEPER_ADDRESS="127.0.0.1:0")

    done = subprocess.run(
        [TURNKEEPER, "serve", *options.split()],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
    )

    assert done.returncode == 2
    assert cause in done.stderr
