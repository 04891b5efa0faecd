"""Copied into QwenPaw's plugins. It loads the installed Turnkeeper, whose dependencies QwenPaw has too."""

import importlib.util
import json
import logging
import os
import sys
from pathlib import Path
from typing import Any

from agentscope.message import Msg, TextBlock
from qwenpaw.runtime.hooks import HookAction, HookBase, HookResult
from qwenpaw.runtime.phases import Phase


class _RefuseAll(HookBase):
    """QwenPaw carries on without a plugin that fails to load, and its agents would run unguarded."""

    phase, name, priority = Phase.PRE_AGENT_BUILD, "turnkeeper_refuse_all", 0

    def __init__(self, cause: Exception) -> None:
        self.text = (
            f"The Turnkeeper plugin could not be loaded, so this did not run. "
            f"{type(cause).__name__}: {cause}. "
            "Run `turnkeeper adapter install qwenpaw` again, and restart QwenPaw."
        )

    async def run(self, ctx: Any) -> Any:
        refusal = Msg(name="turnkeeper", role="assistant", content=[TextBlock(text=self.text)])
        return HookResult(HookAction.SHORT_CIRCUIT, refusal)


def _load_package(path: str) -> None:
    # Adding its folder to sys.path would mix all of its neighbours into QwenPaw's environment.
    spec = importlib.util.spec_from_file_location("turnkeeper", path)
    assert spec and spec.loader
    package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    sys.modules.setdefault("turnkeeper", package)


class _Plugin:
    def register(self, api: Any) -> None:
        try:
            record = json.loads(Path(__file__).with_name("turnkeeper.json").read_bytes())
            for name, value in record["environment"].items():
                os.environ.setdefault(name, value)
            _load_package(record["package"])
            importlib.import_module("turnkeeper.adapters.qwenpaw.hooks").register(api)
        except Exception as error:
            logging.getLogger("turnkeeper").exception("The Turnkeeper plugin could not be loaded.")
            api.register_runtime_hook(_RefuseAll(error))


plugin = _Plugin()
