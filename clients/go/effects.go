package turnkeeper

import (
	"cmp"
	"context"
	"errors"
	"time"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Intent describes one outside mutation.
type Intent struct {
	// Key names the effect within its dispatch, across attempts.
	Key string
	// Target is taken for the rest of the run.
	Target string
	// Digest is a fingerprint of the action. The same key with another digest is refused.
	Digest []byte
	// TargetScope makes the key belong to the target, across dispatches and agents.
	TargetScope bool
	// Idempotent lets it be begun again when its outcome is unknown.
	Idempotent bool
}

// Effect is the server's answer to an [Intent]. Pass its IdempotencyKey and Hold.Fence on to the resource.
type Effect = pb.BeginEffectResponse

// How an effect ended.
const (
	EffectSucceeded = pb.EffectState_EFFECT_STATE_SUCCEEDED
	EffectFailed    = pb.EffectState_EFFECT_STATE_FAILED
	EffectUnknown   = pb.EffectState_EFFECT_STATE_UNKNOWN
)

// Effect calls action unless the effect has happened before, and returns what it returned then or now.
// A panic, or any error but [ErrNotDone], leaves the effect unknown: later calls return an
// [*EffectUnknownError] until someone resolves it.
func (r *AdoptedRun) Effect(ctx context.Context, intent Intent, action func(context.Context, *Effect) (any, error)) (*pb.Body, error) {
	effect, err := r.BeginEffect(ctx, intent)
	for tries := 1; err == nil && effect.Verdict == pb.Verdict_VERDICT_IN_FLIGHT; tries++ {
		if err = sleep(ctx, growingPause(tries)); err == nil {
			effect, err = r.BeginEffect(ctx, intent)
		}
	}
	switch {
	case err != nil:
		return nil, err
	case effect.Verdict == pb.Verdict_VERDICT_DONE:
		return effect.Output, nil
	case effect.Verdict != pb.Verdict_VERDICT_PROCEED:
		return nil, &EffectUnknownError{effect.Effect, effect.Message}
	}

	state, cause := EffectUnknown, errors.New("the action panicked")
	defer func() {
		if cause != nil { // The action's own error matters more than this one's, and unreported means unknown.
			_, _ = r.report(ctx, effect, state, encodeError(cause))
		}
	}()
	if stopped := cmp.Or(r.run.stopped(), context.Cause(ctx)); stopped != nil {
		state, cause = EffectFailed, stopped
		return nil, cause
	}
	var output any
	if output, cause = action(ctx, effect); cause != nil {
		if errors.Is(cause, ErrNotDone) {
			state = EffectFailed
		}
		return nil, cause
	}
	body := encodeOutput(output)
	_, err = r.report(ctx, effect, EffectSucceeded, body)
	return body, err
}

// BeginEffect logs the intent and returns the verdict as it is. After PROCEED, call FinishEffect.
func (r *AdoptedRun) BeginEffect(ctx context.Context, intent Intent) (*Effect, error) {
	effect := &Effect{}
	request := &pb.BeginEffectRequest{
		Token: r.token(), RequestId: r.line.requestID(), Key: intent.Key, Target: intent.Target,
		Digest: intent.Digest, TargetScope: intent.TargetScope, Idempotent: intent.Idempotent,
	}
	if err := r.line.call(ctx, request, effect); err != nil {
		return nil, err
	}
	if effect.Hold != nil {
		r.run.hold(effect.Hold)
	}
	return effect, r.line.fetchBodies(ctx, effect)
}

// FinishEffect reports how an effect ended, and returns its state now. A stopped run may still do this.
func (r *AdoptedRun) FinishEffect(ctx context.Context, effect *Effect, state pb.EffectState, output any) (pb.EffectState, error) {
	return r.report(ctx, effect, state, encodeOutput(output))
}

func (r *AdoptedRun) report(ctx context.Context, effect *Effect, state pb.EffectState, output *pb.Body) (pb.EffectState, error) {
	report := &pb.EffectReport{Effect: effect.Effect, Attempt: effect.Attempt, State: state, Output: output}
	if ctx.Err() != nil { // Often that is what ended the action. Unreported, the effect would stay in flight.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
	}
	var answer pb.FinishEffectResponse
	err := r.line.call(r.lasting(ctx), &pb.FinishEffectRequest{Token: r.token(), Report: report}, &answer)
	return answer.State, err
}
