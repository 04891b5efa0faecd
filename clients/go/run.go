package turnkeeper

import (
	"context"
	"slices"
	"sync"
	"time"

	"turnkeeper.invalid/turnkeeper/pb"
)

// A handler that returns sooner needs no Acknowledge: its Complete says as much.
const acknowledgeAfter = 250 * time.Millisecond

// Run is one execution of a dispatch, under this process's lease. Goroutines may share it.
type Run struct {
	AdoptedRun
	ID, Dispatch, Agent, Session string
	// Attempt is 1, then one more for each run that was lost or asked for a retry.
	Attempt int
	// Wake is 0, then one more for each time that the dispatch has waited and run again.
	Wake        int
	Traceparent string
	// Message is the dispatch to execute. A wake and a later attempt get the same one again.
	Message *pb.Message
	// Outcomes are those of joined work that no run has read yet, in the order of the calls.
	Outcomes []*pb.Outcome
	// History is what earlier runs of this dispatch did. It is nil on the first.
	History *pb.History

	lease  *lease
	ctx    context.Context
	cancel context.CancelCauseFunc
	// Held while the run's own dispatch is being acknowledged.
	acknowledging sync.Mutex

	mu      sync.Mutex
	holds   map[string]*pb.Hold
	notices []*pb.Notice
	steers  []*steer      // Each that was ever offered, so that a repeat is known.
	steered chan struct{} // Closed, and replaced, at each new one.
	stop    *StoppedError
	// An abandoned run is not completed: the lease's release loses it.
	abandoned, ending bool
}

type steer struct {
	message     *pb.Message
	open, shown bool
	fetching    sync.Mutex
}

func newRun(ctx context.Context, line *line, lease *lease, grant *pb.Run) *Run {
	r := &Run{
		ID: grant.Id, Dispatch: grant.Message.Dispatch, Agent: grant.Agent, Session: grant.Session,
		Attempt: int(grant.Attempt), Wake: int(grant.Wake), Traceparent: grant.Traceparent,
		Message: grant.Message, Outcomes: grant.Outcomes, History: grant.History,
		lease: lease, holds: map[string]*pb.Hold{}, notices: grant.Notices, steered: make(chan struct{}),
	}
	r.Caller = Caller{line: line, token: secret(grant.Token), run: r}
	r.ctx, r.cancel = context.WithCancelCause(underSpan(ctx, grant.Traceparent))
	r.hold(grant.Holds...)
	for _, message := range grant.Steers {
		r.offer(message)
	}
	return r
}

// Prompt is the message with its origin, earlier attempts, outcomes and notices, for a model to read.
func (r *Run) Prompt() string {
	grant := r.contents()
	grant.Notices = r.Notices()
	return Render(grant)
}

// Notices are collisions on targets, including those since the run began.
func (r *Run) Notices() []*pb.Notice {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.notices)
}

// Hold returns the run's hold on a target, with its current fence, or nil.
func (r *Run) Hold(target string) *pb.Hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds[target]
}

// Steers returns the messages steered into this run that it has not acknowledged, oldest first.
func (r *Run) Steers(ctx context.Context) (messages []*pb.Message, err error) {
	for _, s := range r.openSteers(true) {
		if err := r.fetchSteer(ctx, s); err != nil {
			return nil, err
		}
		messages = append(messages, s.message)
	}
	return messages, nil
}

// NextSteer waits for a steered message that has not been shown yet.
func (r *Run) NextSteer(ctx context.Context) (*pb.Message, error) {
	for {
		r.mu.Lock()
		if i := slices.IndexFunc(r.steers, func(s *steer) bool { return s.open && !s.shown }); i >= 0 {
			s := r.steers[i]
			s.shown = true
			r.mu.Unlock()
			return s.message, r.fetchSteer(r.ctx, s)
		}
		steered := r.steered
		r.mu.Unlock()
		select {
		case <-steered:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-r.ctx.Done():
			return nil, context.Cause(r.ctx)
		}
	}
}

func (r *Run) fetchSteer(ctx context.Context, s *steer) error {
	s.fetching.Lock()
	defer s.fetching.Unlock()
	return r.line.fetchBodies(ctx, s.message)
}

func (r *Run) contents() *pb.Run {
	return &pb.Run{
		Message: r.Message, Outcomes: r.Outcomes, History: r.History, Attempt: int32(r.Attempt), Wake: int32(r.Wake),
	}
}

func (r *Run) openSteers(show bool) (open []*steer) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.steers {
		if s.open {
			open, s.shown = append(open, s), s.shown || show
		}
	}
	return open
}

func (r *Run) offer(message *pb.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.steers, func(s *steer) bool { return s.message.Dispatch == message.Dispatch }) {
		r.steers = append(r.steers, &steer{message: message, open: true})
		close(r.steered)
		r.steered = make(chan struct{})
	}
}

func (r *Run) notify(notice *pb.Notice) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.notices, func(known *pb.Notice) bool { return known.Id == notice.Id }) {
		r.notices = append(r.notices, notice)
	}
}

func (r *Run) interrupt(why string, abandon bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil && !r.ending {
		r.stop, r.abandoned = &StoppedError{why}, abandon
		r.cancel(r.stop)
	}
}

func (r *Run) acknowledgeItself() {
	r.acknowledging.Lock()
	defer r.acknowledging.Unlock()
	if !r.ended() {
		_ = r.Acknowledge(r.ctx, r.Dispatch) // Nothing rests on this but the time that a receipt shows.
	}
}

func (r *Run) ended() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ending
}

// The rest is what a Caller tells its run. Each accepts nil, which is a caller that holds no lease.

func (r *Run) hold(holds ...*pb.Hold) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, hold := range holds {
		r.holds[hold.Target] = hold
	}
}

func (r *Run) forgetSteers(dispatches ...string) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.steers {
		s.open = s.open && !slices.Contains(dispatches, s.message.Dispatch)
	}
}

// stopped reads the lease itself, since a process that has just been thawed has not yet told its handlers.
func (r *Run) stopped() error {
	if r == nil {
		return nil
	}
	if !r.lease.trusted() {
		r.interrupt(inDoubt, true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stop == nil {
		return nil
	}
	return r.stop
}

func (r *Run) beginEnding() error {
	if r == nil {
		return nil
	}
	r.acknowledging.Lock() // If that call came second, the log would show a stale token.
	defer r.acknowledging.Unlock()
	_ = r.stopped()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.abandoned { // It may be half a result.
		return r.stop
	}
	r.ending = true
	return nil
}

func (r *Run) undoEnding() {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ending = false
}
