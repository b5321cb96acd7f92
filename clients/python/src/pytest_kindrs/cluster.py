"""Leasing clusters through `kindrs pool lease`."""

import functools
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import files
from pathlib import Path


class KindrsError(Exception):
    """kindrs has failed. The message is its own."""


@functools.cache
def program() -> str:
    """Returns the kindrs of this package, which PATH lacks unless its environment is active."""
    own = (file for file in files("pytest-kindrs") or [] if file.name in ("kindrs", "kindrs.exe"))
    return str(next(own).locate())


@dataclass(frozen=True)
class Cluster:
    """A cluster that no other test uses meanwhile."""

    name: str
    kubeconfig: Path
    """A file whose only context is this cluster."""

    @property
    def env(self) -> dict[str, str]:
        """The variables that point kubectl, helm and kindrs at this cluster."""
        names = {"KIND_CLUSTER_NAME": self.name, "KIND_CLUSTER": self.name}
        return {"KUBECONFIG": str(self.kubeconfig), **names}

    def kindrs(self, *args: str | Path) -> str:
        """Runs a command of kindrs on this cluster, and returns its output."""
        done = subprocess.run(
            [program(), *args],
            env={**os.environ, **self.env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode != 0:
            raise KindrsError(done.stderr.strip())
        return done.stdout.strip()

    def reset(self, *, restart: bool = False) -> None:
        """Puts the cluster back to the end of its setup, and with `restart` its workloads too."""
        self.kindrs("reset", *(["--restart"] if restart else []))

    def load_image(self, *images: str) -> None:
        """Copies images from the engine into every node. They outlast a reset."""
        self.kindrs("load", "docker-image", "--", *images)

    def export_logs(self, directory: Path | None = None) -> Path:
        """Saves logs, objects and events, and returns where."""
        return Path(self.kindrs("export", "logs", "--", *([directory] if directory else [])))


class Pool:
    """The clusters that the options of `kindrs pool lease` describe."""

    def __init__(self, options: Sequence[str] = ()) -> None:
        self._options = list(options)
        # Once the pool's name is known, kindrs need not read the config again.
        self._known: list[str] = []

    @contextmanager
    def lease(self) -> Iterator[Cluster]:
        """Waits for a clean cluster, and gives it back afterwards."""
        command = [program(), "pool", "lease", *self._options, *self._known]
        with (
            tempfile.TemporaryFile("w+", encoding="utf-8") as errors,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            ) as holder,
        ):
            assert holder.stdout
            try:
                line = holder.stdout.readline()
            except BaseException:
                holder.terminate()
                raise
            if not line:
                holder.wait()
                errors.seek(0)
                raise KindrsError(errors.read().strip())
            lease = json.loads(line)
            self._known = ["--create", lease["pool"]] if lease["fromConfig"] else []
            try:
                yield Cluster(lease["name"], Path(lease["kubeconfig"]))
            finally:
                # A process that the test has forked may keep the pipe open.
                holder.communicate(b"\n")
