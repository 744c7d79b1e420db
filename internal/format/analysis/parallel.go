package analysis

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// inParallel does jobs 0 to n-1, a batch at a time, with one worker for each core.
func inParallel(ctx context.Context, n, batch int, newWorker func() func(job int)) error {
	var taken atomic.Int64
	var group sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), (n+batch-1)/batch) {
		group.Go(func() {
			work := newWorker()
			for ctx.Err() == nil {
				first := int(taken.Add(int64(batch))) - batch
				if first >= n {
					return
				}
				for job := first; job < min(first+batch, n); job++ {
					work(job)
				}
			}
		})
	}
	group.Wait()
	return ctx.Err()
}
