"""The TypeScript and Go clients, through the programs that drive them in the conformance tests.

So each figure includes a line of JSON to that program, and one back.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, ClassVar

from bench.interfaces import Interface
from bench.processes import build, set_up, started
from bench.scene import ECHO

_BUILD = """
import pathlib, sys
from tests.conformance import projects
getattr(projects, sys.argv[1])(pathlib.Path(sys.argv[2]))"""
# By language. Both scenes use one build.
_projects: dict[str, Path] = {}


class _Driven(Interface):
    language: ClassVar[str]
    runner: ClassVar[tuple[str, ...]] = ()
    program: ClassVar[str]

    def start(self) -> None:
        project = _projects.get(self.language)
        if project is None or not project.exists():
            (project := self.scene.folder / self.language).mkdir()
            set_up(self.language)
            build(sys.executable, "-c", _BUILD, self.language, project)
            _projects[self.language] = project
        command = [*self.runner, str(project / self.program)]
        self._driver = self.enter_context(started(command, self.scene.server.environment, subprocess.PIPE))

    def _say(self, op: str, **fields: object) -> Any:
        """Returns the next thing that the driver prints."""
        assert self._driver.stdout
        print(json.dumps({"id": 1, "op": op, "options": {}} | fields), file=self._driver.stdin, flush=True)
        printed = json.loads(self._driver.stdout.readline())
        assert "error" not in printed, printed
        return printed.get("value") or printed.get("run")

    def send(self, agent: str, body: str) -> Any:
        return self._say("send", agent=agent, body=body)["dispatch"]

    def spawn(self, agent: str, body: str) -> Any:
        return self._say("spawn", agent=agent, body=body)["dispatch"]

    def ask(self, body: str) -> Any:
        return self._say("ask", agent=ECHO, body=body)["text"]

    def wait(self, dispatch: str) -> Any:
        return self._say("wait", dispatch=dispatch)["outcome"]["text"]

    def enter(self, agent: str) -> None:
        self._say("return", run=self._say("enter", agent=agent)["id"])

    def effect(self, key: str, output: str) -> Any:
        return self._say("effect", token=self.scene.run.token, key=key, body=output)["text"]

    def check(self) -> str:
        assert self._say("check", token=self.scene.run.token, target="") == self.scene.run.id
        return self.scene.run.agent

    def cancel(self, dispatch: str) -> None:
        self._say("cancel", dispatch=dispatch, options={"tree": True})


class TypeScript(_Driven):
    language, runner, program = "typescript", ("node",), "driver.js"


class Go(_Driven):
    language, program = "go", "driver"
