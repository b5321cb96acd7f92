package kindrstest

import (
	"fmt"
	"testing"
	"time"
)

// BenchmarkLease prints the milliseconds of 20 leases from the pool `bench`, for hack/bench.
func BenchmarkLease(b *testing.B) {
	for range 20 {
		b.Run("", func(b *testing.B) {
			start := time.Now()
			New(b, Pool("bench"))
			fmt.Printf("\nlease %d\n", time.Since(start).Milliseconds())
		})
	}
}
