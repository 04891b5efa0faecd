package turnkeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"turnkeeper.invalid/turnkeeper/pb"
)

const releasePatience = 2 * time.Second

// shift is all that happens under one lease: taking orders, tracking the runs, and giving the lease up.
type shift struct {
	line  *line
	lease *lease
	// Handlers' contexts get their values from base, and end only by Run.interrupt.
	base context.Context
	// begin is given each new run. Without it, grants are ignored.
	begin func(*shift, *Run)
	// taking ends when no more orders are taken.
	taking      context.Context
	stopTaking  context.CancelCauseFunc
	stopKeeping context.CancelFunc
	renewed     chan struct{} // Closed at the first renewal.
	executing   sync.WaitGroup

	mu        sync.Mutex
	terms     *pb.Lease
	refusal   error
	runs      map[string]*Run
	abandoned []string
	// For each Poll and Renew in flight, the runs that have ended since it was sent: its answer may still
	// grant them.
	inFlight map[*endedRuns]struct{}
}

type endedRuns map[string]bool

func newShift(ctx context.Context, line *line, terms *pb.Lease, begin func(*shift, *Run)) *shift {
	s := &shift{
		line: line, lease: &lease{hurry: make(chan struct{}, 1)}, base: context.WithoutCancel(ctx), begin: begin,
		stopKeeping: func() {}, renewed: make(chan struct{}),
		terms: terms, runs: map[string]*Run{}, inFlight: map[*endedRuns]struct{}{},
	}
	s.taking, s.stopTaking = context.WithCancelCause(context.Background())
	return s
}

// open makes the lease known to the server, and starts to take orders. It reports whether that happened.
func (s *shift) open(ctx context.Context, patience time.Duration) bool {
	var keeping context.Context
	keeping, s.stopKeeping = context.WithCancel(s.line.open)
	go func() {
		err := s.lease.keep(keeping, s.line, patience, s.renew)
		if s.line.open.Err() != nil {
			err = ErrClosed
		}
		s.mu.Lock()
		s.refusal = err
		s.mu.Unlock()
		if err != nil {
			s.abandon("Its lease is lost: " + err.Error())
		}
		s.abandon(inDoubt)
	}()
	select {
	case <-s.renewed:
		go s.poll()
		return true
	case <-s.taking.Done():
	case <-ctx.Done():
	}
	return false
}

// take needs the lock, and must be followed by execute.
func (s *shift) take(grant *pb.Run) *Run {
	run := newRun(s.base, s.line, s.lease, grant)
	s.runs[run.ID] = run
	s.executing.Add(1)
	return run
}

// execute calls the handler and tells the server how it ended, also if it panics. It returns the
// handler's error, or else why the result did not count.
func (s *shift) execute(run *Run, handler Handler) (err error) {
	var result any
	err = errors.New("the handler panicked")
	defer func() { err = s.conclude(run, result, err) }()
	if unfetched := s.line.fetchBodies(run.ctx, run.contents()); unfetched != nil {
		return unfetched
	}
	if stopped := run.stopped(); stopped != nil {
		return stopped
	}
	defer time.AfterFunc(acknowledgeAfter, run.acknowledgeItself).Stop()
	result, err = handler(run.ctx, run)
	return err
}

func (s *shift) conclude(run *Run, result any, failed error) error {
	lost := false
	defer func() { s.forget(run, lost) }()
	if run.ended() {
		return failed
	}
	if stopped := run.stopped(); stopped != nil && errors.Is(failed, context.Canceled) {
		failed = stopped
	}
	var request *pb.CompleteRequest
	if failed == nil {
		if request, failed = success(result); failed != nil {
			failed = fmt.Errorf("The result cannot be stored. %w", failed)
		}
	}
	if failed != nil {
		request = failure(failed)
	}

	stale := func(err error) bool {
		return err == errLate || errors.Is(err, ErrStaleToken) || errors.Is(err, ErrBadToken)
	}
	_, err := run.end(run.ctx, request)
	if refused := (*RefusedError)(nil); errors.As(err, &refused) && !stale(err) {
		failed = fmt.Errorf("The server refused the result. %w", err)
		_, err = run.end(run.ctx, failure(failed))
	}
	if lost = err != nil && !stale(err); lost {
		// While this lease lasts the server would grant the run again, as if the grant had been lost.
		s.abandon(fmt.Sprintf("Run %s could not be completed: %v", run.ID, err))
	}
	return cmp.Or(failed, err)
}

func (s *shift) forget(run *Run, lost bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lost {
		s.abandoned = append(s.abandoned, run.ID)
	}
	delete(s.runs, run.ID)
	s.remember(run.ID)
	run.cancel(&StoppedError{"The run has ended."})
	s.executing.Done()
}

func (s *shift) remember(run string) {
	for ended := range s.inFlight {
		(*ended)[run] = true
	}
}

// abandon takes no more orders, and interrupts every handler.
func (s *shift) abandon(why string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopTaking(&StoppedError{why})
	for _, run := range s.runs {
		run.interrupt(why, true)
	}
}

// close waits, for at most a term, until every run has ended; then it releases the lease. It returns the
// error that lost the lease, if there was one.
func (s *shift) close(why string) error {
	s.abandon(why)
	idle := make(chan struct{})
	go func() {
		s.executing.Wait()
		close(idle)
	}()
	term, _ := s.lease.remaining()
	select {
	case <-idle:
	case <-time.After(max(term, releasePatience)):
	}
	s.stopKeeping()

	s.mu.Lock()
	unended, refusal := slices.Collect(maps.Keys(s.runs)), s.refusal
	release := &pb.RenewRequest{Lease: proto.CloneOf(s.terms), Runs: slices.Clone(s.abandoned), Release: true}
	s.mu.Unlock()
	if len(unended) > 0 { // A release would say that nothing is executing, and would lose unsent results.
		slog.Warn("turnkeeper: the lease is left to run out, since some runs have not ended", "runs", unended)
	} else if s.line.reached() {
		ctx, cancel := context.WithTimeout(s.line.open, releasePatience)
		defer cancel()
		_ = s.line.call(ctx, release, &pb.RenewResponse{}) // Then it runs out by itself.
	}
	return refusal
}

func (s *shift) offer(offer *pb.Offer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terms.Agents = append(s.terms.Agents, offer)
	s.lease.renewNow()
}

func (s *shift) renew(ctx context.Context, timeout time.Duration, extend func(time.Duration) bool) error {
	s.mu.Lock()
	ended := s.sendOff()
	request := &pb.RenewRequest{Lease: proto.CloneOf(s.terms), Runs: slices.Clone(s.abandoned)}
	for id, run := range s.runs {
		request.Runs = append(request.Runs, id)
		for _, open := range run.openSteers(false) {
			request.Steers = append(request.Steers, open.message.Dispatch)
		}
	}
	s.mu.Unlock()

	answer, err := s.line.renew(ctx, timeout, request)
	extended := err == nil && extend(duration(answer.TermSeconds))
	s.obey(ended, answer.Orders)
	select {
	case <-s.renewed:
	default:
		if extended {
			close(s.renewed)
		}
	}
	return err
}

// poll keeps one Poll open. More would be no faster, and their answers could reorder a run's steers.
func (s *shift) poll() {
	for s.taking.Err() == nil {
		s.mu.Lock()
		ended, request := s.sendOff(), &pb.PollRequest{Lease: &pb.Lease{Id: s.terms.Id}}
		s.mu.Unlock()
		var answer pb.PollResponse
		err := s.line.try(s.taking, s.line.servers, request, &answer)
		s.obey(ended, answer.Orders)
		if err != nil || answer.UnknownLease { // The answer may have held a grant, or the server may be a new one.
			s.lease.renewNow()
			_ = sleep(s.taking, 100*time.Millisecond)
		}
	}
}

// sendOff needs the lock.
func (s *shift) sendOff() *endedRuns {
	ended := &endedRuns{}
	s.inFlight[ended] = struct{}{}
	return ended
}

func (s *shift) obey(ended *endedRuns, orders *pb.Orders) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.inFlight, ended)
	for _, grant := range orders.GetRuns() {
		if s.begin != nil && s.runs[grant.Id] == nil && !(*ended)[grant.Id] && s.taking.Err() == nil && s.lease.trusted() {
			go s.begin(s, s.take(grant))
		}
	}
	for _, stop := range orders.GetStops() {
		if run := s.runs[stop.Run]; run != nil {
			run.interrupt(cmp.Or(stop.Reason, "It was told to stop."), false)
		} else { // The stop may have overtaken its grant.
			s.remember(stop.Run)
		}
	}
	for _, order := range orders.GetSteers() {
		if run := s.runs[order.Run]; run != nil {
			run.offer(order.Message)
		}
	}
	for _, order := range orders.GetNotices() {
		if run := s.runs[order.Run]; run != nil {
			run.notify(order.Notice)
		}
	}
}
