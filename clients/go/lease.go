package turnkeeper

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"turnkeeper.invalid/turnkeeper/pb"
)

const inDoubt = "Its lease is in doubt."

// lease says for how long a worker may trust its claim to be alive.
type lease struct {
	hurry chan struct{}

	mu    sync.Mutex
	term  time.Duration // 0 until the first answer
	until time.Time
}

func newTerms(name string, term time.Duration) *pb.Lease {
	host, _ := os.Hostname()
	worker := cmp.Or(name, fmt.Sprintf("%s:%d", host, os.Getpid()))
	return &pb.Lease{Id: rand.Text(), TermSeconds: term.Seconds(), Worker: worker}
}

func (l *lease) trusted() bool {
	_, left := l.remaining()
	return left > 0
}

func (l *lease) remaining() (term, left time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.term, l.left()
}

// left goes by whichever clock leaves less: the monotonic one stands still while a laptop sleeps, and the
// wall clock may step back. A doubt is final, since code may have acted on it.
func (l *lease) left() time.Duration {
	left := min(time.Until(l.until), time.Until(l.until.Round(0)))
	if left <= 0 {
		l.until = time.Time{}
	}
	return left
}

func (l *lease) extend(sent time.Time, term time.Duration) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.term != 0 && l.left() <= 0 {
		return false
	}
	// A fifth is kept back for clock drift and for stopping handlers.
	l.term, l.until = term, sent.Add(term-term/5)
	return true
}

func (l *lease) renewNow() {
	select {
	case l.hurry <- struct{}{}:
	default:
	}
}

// renewal makes one try at a Renew, and calls extend before it acts on the answer's orders.
type renewal func(ctx context.Context, timeout time.Duration, extend func(term time.Duration) bool) error

// keep renews until the context ends, the server refuses, or the lease is in doubt, when it returns nil.
// Patience is for reaching a server at all.
func (l *lease) keep(ctx context.Context, line *line, patience time.Duration, renew renewal) error {
	start := time.Now()
	for failures := 0; ctx.Err() == nil; {
		sent := time.Now()
		term, timeout := l.remaining()
		if term == 0 {
			timeout = 30 * time.Second
		} else if timeout <= 0 {
			return nil
		}
		if len(line.servers) > 1 { // So that a hung connection leaves time to try another address.
			timeout = max(timeout/2, 50*time.Millisecond)
		}
		err := renew(ctx, timeout, func(term time.Duration) bool { return l.extend(sent, term) })

		term, left := l.remaining()
		switch {
		case err == nil:
			failures = 0
			select {
			case <-ctx.Done():
			case <-l.hurry:
			case <-time.After(min(left, time.Until(sent.Add(term/3)))):
			}
		case term != 0 && (unavailable(err) || errors.Is(err, ErrInternal)):
			failures++
			_ = sleep(ctx, min(left, line.pause(failures, err)))
		case unavailable(err) && (line.reached() || failures < len(line.servers) || time.Since(start) < patience):
			failures++
			_ = sleep(ctx, line.pause(failures, err))
		case ctx.Err() == nil:
			return err
		}
	}
	return nil
}
