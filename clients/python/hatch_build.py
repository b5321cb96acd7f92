"""Puts kindrs into the wheel: the program that KINDRS_PROGRAM names, or else a new build."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


def compile_kindrs(checkout: Path) -> str:
    command = [
        "cargo",
        "build",
        "--locked",
        "--release",
        "--message-format=json-render-diagnostics",
    ]
    output = subprocess.run(command, cwd=checkout, check=True, stdout=subprocess.PIPE).stdout
    programs = (json.loads(line).get("executable") for line in output.splitlines())
    return str(next(filter(None, programs)))


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        program = os.environ.get("KINDRS_PROGRAM") or compile_kindrs(Path(self.root).parents[1])
        build_data["shared_scripts"][program] = "kindrs.exe" if os.name == "nt" else "kindrs"
        build_data["pure_python"] = False
        # The program needs a C library as new as this machine's.
        platform = next(tag for tag in platform_tags() if not tag.startswith("linux_"))
        build_data["tag"] = f"py3-none-{platform}"
