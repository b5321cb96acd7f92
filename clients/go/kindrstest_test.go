package kindrstest

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkLease prints the milliseconds of each call in 20 leases from the pool `bench`, for hack/bench.
func BenchmarkLease(b *testing.B) {
	for range 20 {
		start := time.Now()
		lap := func(call string) {
			fmt.Printf("\ncall %s %d\n", call, time.Since(start).Milliseconds())
			start = time.Now()
		}
		b.Run("", func(b *testing.B) {
			start = time.Now()
			cluster := New(b, Pool("bench"))
			lap("lease")
			cluster.LoadImage("kindrs-bench/small")
			lap("load")
			cluster.Reset()
			lap("reset")
		})
		lap("return")
	}
}
