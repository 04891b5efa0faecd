"""Putting the hook in place, and taking it out, without touching a file that someone else wrote.

Where `hooks/reference-transaction` is free and in use, the gate is that one file. Otherwise the gate has
a folder of its own, `core.hooksPath` names it, and each hook in it calls the hook that was in use before.
"""

from __future__ import annotations

import os
import shlex
import shutil
import sys
from pathlib import Path

from turnkeeper import BadSettings
from turnkeeper.gates.git.repository import Repository

_HOOK = "reference-transaction"
_MARK = "# Written by `turnkeeper gate git install`."
# Where the repository's own `core.hooksPath` is kept meanwhile.
_SAVED = "turnkeeper.hooksPath"
# What leads a hook to this server, if whoever runs git has no such setting. Never a key.
_SETTINGS = ("TURNKEEPER_ADDRESS", "TURNKEEPER_NAMESPACE")
_PATH_SETTINGS = ("TURNKEEPER_HOME", "TURNKEEPER_TLS_CA", "TURNKEEPER_TLS_CERT", "TURNKEEPER_TLS_KEY")

_FORWARDED = """applypatch-msg commit-msg p4-changelist p4-post-changelist p4-pre-submit p4-prepare-changelist
post-applypatch post-checkout post-commit post-index-change post-merge post-receive post-rewrite post-update
pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg
sendemail-validate update"""
# Git leaves work to these merely because they exist.
_FORWARDED_IF_THERE = ("proc-receive", "push-to-checkout")

_GATE = """\
#!/bin/sh
{mark} `turnkeeper gate git uninstall` removes it.
earlier={earlier}
if [ "$1" != prepared ]; then
    [ -x "$earlier" ] && exec "$earlier" "$@"
    exit 0
fi
updates=$(cat)
if [ -x "$earlier" ]; then
    printf '%s\\n' "$updates" | "$earlier" "$@" || exit
fi
case $updates in *" refs/heads/"* | *" refs/tags/"*) ;; *) exit 0 ;; esac
common=$(git rev-parse --git-common-dir)
# Packing deletes each ref's own file, one transaction for each, once packed-refs has the ref. That moves
# nothing. A real deletion locks packed-refs.
set -f
set -- $updates
if [ $# = 3 ] && [ -n "${{2##*[!0]*}}" ] && [ ! -e "$common/packed-refs.lock" ] &&
    LC_ALL=C grep -qsxF -e "$1 $3" "$common/packed-refs"; then
    exit 0
fi
python={python}
if [ ! -x "$python" ]; then
    echo "turnkeeper: refused: $python is gone. Run 'turnkeeper gate git install' again, or delete $0." >&2
    exit 1
fi
{settings}
printf '%s\\n' "$updates" | "$python" -E {hook} "$common"
"""
_FORWARDER = """\
#!/bin/sh
{mark}
earlier={earlier}
[ -x "$earlier" ] && exec "$earlier" "$@"
exit 0
"""


def install(repository: Repository) -> None:
    """May be repeated, such as after the repository or Python has moved."""
    _forget_own_folder(repository)
    usual, own = Path(repository.common, "hooks"), _own_folder(repository)
    configured = repository.git("config", "--type=path", "core.hooksPath", tolerate=1)
    # A linked folder may serve other repositories too.
    free = not usual.is_symlink() and (not os.path.lexists(usual / _HOOK) or _is_gate(usual / _HOOK))
    if free and not configured:
        _write(usual / _HOOK, _gate(earlier=""))
    else:
        _remove_file(repository)
        earlier = Path(configured or usual)  # A relative path stays so: it differs from worktree to worktree.
        for name in *_FORWARDED.split(), *(name for name in _FORWARDED_IF_THERE if (earlier / name).exists()):
            _write(own / name, _FORWARDER.format(mark=_MARK, earlier=shlex.quote(str(earlier / name))))
        _write(own / _HOOK, _gate(str(earlier / _HOOK)))
        if local := _local(repository, "core.hooksPath"):
            repository.git("config", "--local", _SAVED, local)
        repository.git("config", "--local", "core.hooksPath", str(own))
    if not is_installed(repository):
        uninstall(repository)
        raise BadSettings(
            "A worktree's or the environment's core.hooksPath would hide the gate. Unset it first."
        )


def uninstall(repository: Repository) -> None:
    _forget_own_folder(repository)
    _remove_file(repository)


def is_installed(repository: Repository) -> bool:
    """Whether the hook that git would run is the gate."""
    hook = Path(repository.git("rev-parse", "--path-format=absolute", "--git-path", f"hooks/{_HOOK}"))
    return _is_gate(hook) and os.access(hook, os.X_OK)


def _own_folder(repository: Repository) -> Path:
    return Path(repository.common, "turnkeeper-hooks")


def _forget_own_folder(repository: Repository) -> None:
    own, saved = _own_folder(repository), _local(repository, _SAVED)
    if Path(_local(repository, "core.hooksPath")).name == own.name:  # Else someone has set it since.
        change = ("core.hooksPath", saved) if saved else ("--unset", "core.hooksPath")
        repository.git("config", "--local", *change)
    if saved:
        repository.git("config", "--local", "--unset", _SAVED)
    if own.exists():
        shutil.rmtree(own)


def _remove_file(repository: Repository) -> None:
    if _is_gate(hook := Path(repository.common, "hooks", _HOOK)):
        hook.unlink()


def _local(repository: Repository, name: str) -> str:
    return repository.git("config", "--local", name, tolerate=1)


def _is_gate(hook: Path) -> bool:
    return hook.is_file() and _MARK.encode() in hook.read_bytes()


def _gate(earlier: str) -> str:
    settings = {name: os.environ.get(name) for name in (*_SETTINGS, *_PATH_SETTINGS)}
    defaults = (
        f'[ -n "${name}" ] || export {name}='
        + shlex.quote(value if name in _SETTINGS else os.path.abspath(os.path.expanduser(value)))
        for name, value in settings.items()
        if value
    )
    return _GATE.format(
        mark=_MARK,
        earlier=shlex.quote(earlier),
        python=shlex.quote(sys.executable),
        hook=shlex.quote(str(Path(__file__).with_name("hook.py"))),
        settings="\n".join(defaults),
    )


def _write(path: Path, script: str) -> None:
    """In one step, since git may run the hook at any moment."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_suffix(".new")
    draft.write_bytes(os.fsencode(script))
    draft.chmod(0o755)
    draft.replace(path)
