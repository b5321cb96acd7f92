"""The fixtures, their options, and saving logs when a test fails."""

import re
import uuid
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from pytest_kindrs.cluster import Cluster, KindrsError, Pool

OPTIONS = {
    "config": "the clusters' config (default: one node)",
    "pool": "a pool that `kindrs pool create` has made, in place of a config",
    "size": "the most clusters at once (default: one for each core, from 2 to 8)",
    "ttl": "how long the clusters outlast the last test (default: 30m)",
    "logs": "the directory for failed tests' logs (default: temporary ones)",
}
LEASED = pytest.StashKey[Cluster]()


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, meaning in OPTIONS.items():
        parser.getgroup("kindrs").addoption(f"--kindrs-{name}", help=meaning)
        parser.addini(f"kindrs_{name}", meaning)


def option(config: pytest.Config, name: str) -> str:
    """Returns an option's value. A path is relative to where it was written."""
    typed: str | None = config.getoption(f"kindrs_{name}")
    value: str = typed or config.getini(f"kindrs_{name}")
    if not value or name not in ("config", "logs"):
        return value
    base = config.inipath.parent if config.inipath and not typed else config.invocation_params.dir
    return str(base / Path(value).expanduser())


@pytest.fixture(scope="session")
def kindrs_pool(pytestconfig: pytest.Config) -> Pool:
    """The pool that the options describe. Override this fixture to use another."""
    if name := option(pytestconfig, "pool"):
        return Pool(["--", name])
    run = getattr(pytestconfig, "workerinput", {}).get("testrunuid") or uuid.uuid4().hex
    values = {name: option(pytestconfig, name) for name in ("config", "size", "ttl")}
    return Pool([f"--run={run}", *(f"--{name}={value}" for name, value in values.items() if value)])


@pytest.fixture
def kindrs_cluster(kindrs_pool: Pool, request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """A clean cluster for this test alone."""
    with kindrs_pool.lease() as cluster:
        request.node.stash[LEASED] = cluster
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Saves logs before any fixture cleans up."""
    report = yield
    if report.failed and report.when != "teardown" and LEASED in item.stash:
        report.sections.append(("kindrs", save_logs(item, item.stash[LEASED])))
    return report


def save_logs(item: pytest.Item, cluster: Cluster) -> str:
    base = option(item.config, "logs")
    directory = Path(base, re.sub(r"[^\w.-]+", "_", item.nodeid)[-200:]) if base else None
    try:
        directory = cluster.export_logs(directory)
    except KindrsError as error:
        return f"Not all logs were saved.\n{error}"
    summary = (directory / "summary.txt").read_text(encoding="utf-8")
    return f"The cluster's logs are in {directory}\n\n{summary}"
