package turnkeeper

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Handler executes a run. What it returns is the result, of any type that [Work.Body] takes. An error or a
// panic fails the dispatch. The context ends when the run is told to stop or its lease is in doubt.
type Handler func(ctx context.Context, run *Run) (any, error)

// WorkerConfig holds a worker's settings. The zero value suits most.
type WorkerConfig struct {
	// Capacity is the runs to take at once. 0 means no limit but each agent's MaxLive.
	Capacity int32
	// Lease is the lease's term. 0 means the shortest among the agents' policies.
	Lease time.Duration
	// Name is for people. Default host:pid.
	Name string
}

// Worker serves agents, under one lease after another.
type Worker struct {
	line   *line
	config WorkerConfig

	mu       sync.Mutex
	offers   []*pb.Offer
	handlers map[string]Handler
	shift    *shift
	serving  bool
}

// Worker returns a worker with no agents yet.
func (k *Keeper) Worker(config WorkerConfig) *Worker {
	return &Worker{line: k.line, config: config, handlers: map[string]Handler{}}
}

// Handle declares an agent, with its policy, which may be nil. As with [net/http.ServeMux], a second
// handler for one name panics.
func (w *Worker) Handle(agent string, policy *pb.Policy, handler Handler) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.handlers[normalName(agent)] != nil {
		panic(fmt.Sprintf("turnkeeper: this worker already has a handler for %q", agent))
	}
	offer := &pb.Offer{Agent: agent, Policy: policy}
	w.handlers[normalName(agent)], w.offers = handler, append(w.offers, offer)
	if w.shift != nil {
		w.shift.offer(offer)
	}
}

// Serve serves until the context ends. It then cancels the handlers, waits for them, releases the lease and
// returns nil. It returns an error if no server can be reached at first, or the server refuses the worker.
func (w *Worker) Serve(ctx context.Context) error { return w.serve(ctx, func() {}) }

// Start is Serve in the background. It returns once the server knows the agents. stop ends the serving and
// returns what Serve would.
func (w *Worker) Start(ctx context.Context) (stop func() error, err error) {
	ctx, cancel := context.WithCancel(ctx)
	opened, ended := make(chan struct{}), make(chan error, 1)
	go func() { ended <- w.serve(ctx, sync.OnceFunc(func() { close(opened) })) }()
	select {
	case <-opened:
		return sync.OnceValue(func() error { cancel(); return <-ended }), nil
	case err = <-ended:
		if err == nil {
			err = context.Cause(ctx)
		}
		cancel()
		return nil, err
	}
}

func (w *Worker) serve(ctx context.Context, opened func()) error {
	if w.setServing(true) {
		return errors.New("this worker is already serving")
	}
	defer w.setServing(false)
	for patience := w.line.connectTimeout; ctx.Err() == nil; patience = forever {
		s := w.newShift(ctx)
		served := s.open(ctx, patience)
		if served {
			opened()
		}
		select {
		case <-ctx.Done():
		case <-s.taking.Done():
			if served {
				slog.Warn("turnkeeper: the worker stops its runs and gives up its lease", "why", context.Cause(s.taking))
			}
		}
		if err := s.close("Its worker is shutting down."); err != nil {
			return err
		}
	}
	return nil
}

func (w *Worker) setServing(serving bool) (was bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	was, w.serving = w.serving, serving
	return was
}

func (w *Worker) newShift(ctx context.Context) *shift {
	w.mu.Lock()
	defer w.mu.Unlock()
	terms := newTerms(w.config.Name, w.config.Lease)
	terms.Capacity, terms.Agents = w.config.Capacity, slices.Clone(w.offers)
	w.shift = newShift(ctx, w.line, terms, w.execute)
	return w.shift
}

func (w *Worker) execute(s *shift, run *Run) {
	w.mu.Lock()
	handler := w.handlers[normalName(run.Agent)]
	w.mu.Unlock()
	_ = s.execute(run, func(ctx context.Context, run *Run) (result any, err error) {
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("panic: %v", value)
				slog.Error("turnkeeper: a handler panicked", "run", run.ID, "error", err, "stack", string(debug.Stack()))
			}
		}()
		if result, err = handler(ctx, run); err != nil && ctx.Err() == nil && !errors.Is(err, ErrRetry) {
			slog.Error("turnkeeper: a run failed", "run", run.ID, "agent", run.Agent, "error", err)
		}
		return result, err
	})
}

func normalName(agent string) string {
	return norm.NFC.String(cases.Fold().String(strings.TrimSpace(agent)))
}
