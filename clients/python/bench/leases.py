"""Prints the milliseconds of each call in 20 leases from the pool `bench`, for hack/bench."""

import time

from pytest_kindrs import Pool


def lap(call: str, start: float) -> float:
    now = time.monotonic()
    print(call, (now - start) * 1000)
    return now


for _ in range(20):
    start = time.monotonic()
    with Pool(["bench"]).lease() as cluster:
        start = lap("lease", start)
        cluster.load_image("kindrs-bench/small")
        start = lap("load", start)
        cluster.reset()
        start = lap("reset", start)
    lap("return", start)
