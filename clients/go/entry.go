package turnkeeper

import (
	"cmp"
	"context"
	"errors"
	"time"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Entry is a turn that the caller takes itself.
type Entry struct {
	Work
	// Child enters a new child session, as Spawn would make.
	Child bool
	// Lease is the term of the entry's own lease. 0 means the agent's policy.
	Lease time.Duration
}

// Enter waits for a turn as the entry's agent, and calls the handler on this goroutine. It returns the
// handler's error; a [*StoppedError] if the run was stopped or lost; or a [*NotEnteredError].
func (c *Caller) Enter(ctx context.Context, entry Entry, handler Handler) error {
	work, call, err := c.describe(ctx, entry.Work)
	if err != nil {
		return err
	}
	request := &pb.EnterRequest{Work: work, Call: call, Child: entry.Child, Lease: newTerms("", entry.Lease)}
	s := newShift(ctx, c.line, request.Lease, nil)
	grant, err := c.queue(ctx, request)
	if err != nil {
		// A refusal queued nothing. After anything else, a grant may be on its way.
		if refused := (*RefusedError)(nil); !errors.As(err, &refused) || unavailable(err) {
			_ = s.close("It was withdrawn.")
		}
		return err
	}

	s.mu.Lock()
	run := s.take(grant)
	s.mu.Unlock()
	defer c.regainHolds(ctx)
	defer s.close("It has ended.")
	// The grant may have been long on its way. A renewal that lists it proves that it is still live.
	if !s.open(ctx, forever) {
		s.forget(run, true)
		return cmp.Or(context.Cause(ctx), context.Cause(s.taking))
	}
	defer context.AfterFunc(ctx, func() { run.cancel(context.Cause(ctx)) })()
	return s.execute(run, handler)
}

func (c *Caller) queue(ctx context.Context, request *pb.EnterRequest) (*pb.Run, error) {
	queued, granted := context.WithCancel(ctx)
	defer granted()
	go func() { // Keeps the place in the queue. Nothing executes yet, so there is nothing to doubt.
		for pause := 50 * time.Millisecond; sleep(queued, pause) == nil; {
			answer, _ := c.line.renew(queued, 10*time.Second, &pb.RenewRequest{Lease: request.Lease})
			pause = cmp.Or(duration(answer.TermSeconds)/3, 250*time.Millisecond)
		}
	}()
	var answer pb.EnterResponse
	if err := c.line.call(ctx, request, &answer); err != nil {
		return nil, err
	}
	if answer.Run == nil {
		return nil, cmp.Or[error](c.line.fetchBodies(ctx, answer.Receipt), &NotEnteredError{answer.Receipt})
	}
	return answer.Run, nil
}

// regainHolds learns the new fences of the holds that passed to the entered run and have come back.
func (c *Caller) regainHolds(ctx context.Context) {
	if c.run == nil {
		return
	}
	c.run.mu.Lock()
	held := len(c.run.holds) > 0
	c.run.mu.Unlock()
	if held {
		_, _ = c.Check(ctx, &pb.CheckRequest{}) // If it fails, the run's next call will say why.
	}
}
