package turnkeeper

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Reason is why a call was refused. Test for one with [errors.Is]. The proto says what each means.
type Reason pb.Reason

// The reasons for a [RefusedError].
const (
	ErrInvalid        = Reason(pb.Reason_REASON_INVALID)
	ErrTooLarge       = Reason(pb.Reason_REASON_TOO_LARGE)
	ErrBadKey         = Reason(pb.Reason_REASON_BAD_KEY)
	ErrBadToken       = Reason(pb.Reason_REASON_BAD_TOKEN)
	ErrForbidden      = Reason(pb.Reason_REASON_FORBIDDEN)
	ErrUnknownAgent   = Reason(pb.Reason_REASON_UNKNOWN_AGENT)
	ErrNotFound       = Reason(pb.Reason_REASON_NOT_FOUND)
	ErrStaleToken     = Reason(pb.Reason_REASON_STALE_TOKEN)
	ErrBusy           = Reason(pb.Reason_REASON_BUSY)
	ErrSessionClosed  = Reason(pb.Reason_REASON_SESSION_CLOSED)
	ErrRequestReused  = Reason(pb.Reason_REASON_REQUEST_REUSED)
	ErrKeyUsed        = Reason(pb.Reason_REASON_KEY_USED)
	ErrEffectMismatch = Reason(pb.Reason_REASON_EFFECT_MISMATCH)
	ErrTargetHeld     = Reason(pb.Reason_REASON_TARGET_HELD)
	ErrTargetNotHeld  = Reason(pb.Reason_REASON_TARGET_NOT_HELD)
	ErrDeadlock       = Reason(pb.Reason_REASON_DEADLOCK)
	ErrOverBudget     = Reason(pb.Reason_REASON_OVER_BUDGET)
	ErrFull           = Reason(pb.Reason_REASON_FULL)
	ErrWrongState     = Reason(pb.Reason_REASON_WRONG_STATE)
	ErrOverloaded     = Reason(pb.Reason_REASON_OVERLOADED)
	ErrUnavailable    = Reason(pb.Reason_REASON_UNAVAILABLE)
	ErrInternal       = Reason(pb.Reason_REASON_INTERNAL)
)

// Error returns the reason's name, such as STALE_TOKEN.
func (r Reason) Error() string { return strings.TrimPrefix(pb.Reason(r).String(), "REASON_") }

// RefusedError is a refused call. Its message says what to do next.
type RefusedError struct {
	Reason  Reason
	Message string
	// IDs are the things involved, such as dispatch, target and holder.
	IDs map[string]string
	// Outcome is, with [ErrKeyUsed], how the earlier work ended.
	Outcome *pb.Outcome

	retryAfterSeconds float64
}

func (e *RefusedError) Error() string { return e.Message }
func (e *RefusedError) Unwrap() error { return e.Reason }

func refusedBy(r *pb.Refusal) error {
	return &RefusedError{Reason(r.Reason), r.Message, r.Ids, r.Outcome, r.RetryAfterSeconds}
}

func refuse(reason pb.Reason, format string, values ...any) error {
	return &RefusedError{Reason: Reason(reason), Message: fmt.Sprintf(format, values...)}
}

// NotCompletedError is work that was asked for and ended failed, stalled or cancelled.
type NotCompletedError struct{ Outcome *pb.Outcome }

func (e *NotCompletedError) Error() string {
	o := e.Outcome
	text := fmt.Sprintf("%s of %s ended %s", o.Dispatch, o.Agent, word(o.State))
	for _, why := range []string{strings.TrimSuffix(o.Reason, "."), o.Body.Describe()} {
		if why != "" {
			text += ": " + why
		}
	}
	return text
}

// UnansweredError is an Ask that reached its [Work.Timeout]. The work goes on.
type UnansweredError struct{ Receipt *pb.Receipt }

func (e *UnansweredError) Error() string {
	text := fmt.Sprintf("%s of %s is still %s.", e.Receipt.Dispatch, e.Receipt.Agent, word(e.Receipt.State))
	for _, blocker := range e.Receipt.Blockers {
		text += " " + blocker.Message
	}
	return text
}

// NotEnteredError is an Enter that got no run: it folded into other work, or was cancelled while it queued.
type NotEnteredError struct{ Receipt *pb.Receipt }

func (e *NotEnteredError) Error() string {
	how := "did not start:"
	if fold := word(e.Receipt.Fold); fold != "" {
		how = "is a duplicate, by " + fold + ", of"
	}
	return fmt.Sprintf("This work %s %s, which is %s.", how, e.Receipt.Dispatch, word(e.Receipt.State))
}

// StoppedError says that a run was told to stop, or that its lease is in doubt. It is the [context.Cause]
// of a handler's context, and it matches [context.Canceled].
type StoppedError struct{ Why string }

func (e *StoppedError) Error() string { return e.Why }
func (e *StoppedError) Unwrap() error { return context.Canceled }

// EffectUnknownError says that an earlier try of an effect may have happened. It is not run again until
// someone resolves it.
type EffectUnknownError struct{ Effect, Message string }

func (e *EffectUnknownError) Error() string { return e.Message }

var (
	// ErrRetry, returned or wrapped by a handler, has the dispatch tried again if it has an attempt left.
	ErrRetry = errors.New("try again")
	// ErrNotDone, returned or wrapped by an effect's action, says that it surely did not happen.
	ErrNotDone = errors.New("not done")
	// ErrClosed is what calls return after [Keeper.Close].
	ErrClosed = errors.New("this connection to Turnkeeper has been closed")
)
