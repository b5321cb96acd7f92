"""A clean, real Kubernetes cluster for every test, as the fixture `kindrs_cluster`."""

from pytest_kindrs.cluster import Cluster, KindrsError, Pool

__all__ = ["Cluster", "KindrsError", "Pool"]
