package turnkeeper

import (
	"context"
	"errors"

	"turnkeeper.invalid/turnkeeper/pb"
)

// AdoptedRun has the calls that a run's token allows, whoever holds its lease.
type AdoptedRun struct{ Caller }

// Token is the secret that names this run. Hand it to gates and subprocesses, never to a log or a model.
func (r *AdoptedRun) Token() string { return r.token() }

// Progress shows that the run is getting somewhere. It is shown live and is not logged.
func (r *AdoptedRun) Progress(ctx context.Context, text string) error {
	return r.Call(ctx, &pb.ProgressRequest{Text: cleanText(text[:min(len(text), 4000)])}, &pb.ProgressResponse{})
}

// Acknowledge says that steered messages are in the transcript. Any other is queued again when the run ends.
func (r *AdoptedRun) Acknowledge(ctx context.Context, dispatches ...string) error {
	err := r.Call(ctx, &pb.AcknowledgeRequest{Dispatches: dispatches}, &pb.AcknowledgeResponse{})
	if err == nil {
		r.run.forgetSteers(dispatches...)
	}
	return err
}

// Answer completes a steered message with a result of its own, or fails it with an error. The run goes on.
func (r *AdoptedRun) Answer(ctx context.Context, dispatch string, result any) (err error) {
	request := &pb.CompleteRequest{Dispatch: dispatch}
	if dispatch == "" { // On the wire that would end the run itself.
		return refuse(pb.Reason_REASON_INVALID, "Answer needs the id of a steered message.")
	} else if failed, ok := result.(error); ok {
		request.Body, request.Failed = encodeError(failed), true
	} else if request.Body, err = encode(result); err != nil {
		return err
	}
	if err = r.Call(ctx, request, &pb.CompleteResponse{}); err == nil {
		r.run.forgetSteers(dispatch)
	}
	return err
}

// WakeOnFirst wraps a result. If the dispatch has to wait for joined work, it runs again at the first
// outcome, not when all are there.
type WakeOnFirst struct{ Result any }

// Complete ends the run with a result, and returns the dispatch's state, which may be [Waiting].
func (r *AdoptedRun) Complete(ctx context.Context, result any) (pb.DispatchState, error) {
	request, err := success(result)
	if err != nil {
		return 0, err
	}
	return r.end(ctx, request)
}

// Fail ends the run with an error, and returns the dispatch's state. Wrap [ErrRetry] to ask for another attempt.
func (r *AdoptedRun) Fail(ctx context.Context, cause error) (pb.DispatchState, error) {
	return r.end(ctx, failure(cause))
}

var errLate = &StoppedError{"The run had been stopped or lost. Its result is kept as evidence and changed nothing."}

func (r *AdoptedRun) end(ctx context.Context, request *pb.CompleteRequest) (pb.DispatchState, error) {
	if err := r.run.beginEnding(); err != nil {
		return 0, err
	}
	request.Token = r.token()
	var answer pb.CompleteResponse
	if err := r.line.call(r.lasting(ctx), request, &answer); err != nil {
		r.run.undoEnding()
		return 0, err
	}
	if answer.Late {
		return answer.State, errLate
	}
	return answer.State, nil
}

// lasting is the context for recording what has happened. The lease's holder outlasts any stop or outage.
func (r *AdoptedRun) lasting(ctx context.Context) context.Context {
	if r.run != nil {
		return r.line.open
	}
	return ctx
}

func success(result any) (*pb.CompleteRequest, error) {
	wrapped, wakeOnFirst := result.(WakeOnFirst)
	if wakeOnFirst {
		result = wrapped.Result
	}
	body, err := encode(result)
	return &pb.CompleteRequest{Body: body, WakeOnFirst: wakeOnFirst}, err
}

func failure(cause error) *pb.CompleteRequest {
	return &pb.CompleteRequest{Body: encodeError(cause), Failed: true, Retry: errors.Is(cause, ErrRetry)}
}
