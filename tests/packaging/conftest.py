import shutil

import pytest

from tests.packaging.installing import run
from tests.support.manual import ROOT


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """A git repository of the working tree, so that uncommitted changes are tested too."""
    source = tmp_path_factory.mktemp("source")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, source / name, follow_symlinks=False)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", *identity, "commit", "--no-verify", "--message=Snapshot", cwd=source)
    return source
