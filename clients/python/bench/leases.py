"""Prints the milliseconds of 20 leases from the pool `bench`, for hack/bench."""

import time

from pytest_kindrs import Pool

for _ in range(20):
    start = time.monotonic()
    with Pool(["bench"]).lease():
        print((time.monotonic() - start) * 1000)
