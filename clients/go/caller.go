package turnkeeper

import (
	"context"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Caller has the calls that anyone can make: a connection under its key, or a run under its token.
type Caller struct {
	line        *line
	token       func() string
	traceparent string
	run         *Run // nil unless this process holds the lease
}

// Send puts a message in a session's inbox. Inside a run, its outcome is joined unless Reply is set.
func (c *Caller) Send(ctx context.Context, w Work) (*pb.Receipt, error) {
	work, call, err := c.describe(ctx, w)
	if err != nil {
		return nil, err
	}
	return c.receive(ctx, &pb.SendRequest{Work: work, Call: call}, &pb.SendResponse{}, w.Reply == ReplyInline)
}

// Ask sends, and waits for the outcome. Its error may be a [*NotCompletedError] or an [*UnansweredError].
func (c *Caller) Ask(ctx context.Context, w Work) (*pb.Outcome, error) {
	w.Reply = ReplyInline
	switch receipt, err := c.Send(ctx, w); {
	case err != nil:
		return nil, err
	case receipt.Outcome == nil:
		return nil, &UnansweredError{receipt}
	case receipt.Outcome.State != Completed:
		return nil, &NotCompletedError{receipt.Outcome}
	default:
		return receipt.Outcome, nil
	}
}

// Spawn makes a child session and its first dispatch.
func (c *Caller) Spawn(ctx context.Context, w Work) (*pb.Receipt, error) {
	work, call, err := c.describe(ctx, w)
	if err != nil {
		return nil, err
	}
	return c.receive(ctx, &pb.SpawnRequest{Work: work, Call: call}, &pb.SpawnResponse{}, w.Reply == ReplyInline)
}

// Resume continues a Session that exists. Unless IfBusy is set, unfinished work there refuses it.
func (c *Caller) Resume(ctx context.Context, w Work) (*pb.Receipt, error) {
	work, call, err := c.describe(ctx, w)
	if err != nil {
		return nil, err
	}
	return c.receive(ctx, &pb.ResumeRequest{Work: work, Call: call}, &pb.ResumeResponse{}, w.Reply == ReplyInline)
}

// Wait waits for a dispatch's outcome. The receipt has it, however the work ended.
func (c *Caller) Wait(ctx context.Context, dispatch string) (*pb.Receipt, error) {
	return c.WaitFor(ctx, &pb.WaitRequest{Dispatch: dispatch})
}

// WaitFor is Wait with a work key, a stage or a timeout.
func (c *Caller) WaitFor(ctx context.Context, request *pb.WaitRequest) (*pb.Receipt, error) {
	answered := request.Until == pb.Stage_STAGE_UNSPECIFIED || request.Until == pb.Stage_STAGE_ANSWERED
	return c.receive(ctx, c.fill(request), &pb.WaitResponse{}, answered)
}

// Cancel cancels a dispatch, a run, a session's work or a whole tree.
func (c *Caller) Cancel(ctx context.Context, request *pb.CancelRequest) (*pb.CancelResponse, error) {
	return invoke[pb.CancelResponse](ctx, c, request)
}

// CloseSession cancels a session's work and ends the session.
func (c *Caller) CloseSession(ctx context.Context, request *pb.CloseSessionRequest) (*pb.CloseSessionResponse, error) {
	return invoke[pb.CloseSessionResponse](ctx, c, request)
}

// Resolve says what became of an unknown effect, named by its id or, inside a run, its key.
func (c *Caller) Resolve(ctx context.Context, effect string, state pb.EffectState, output any) (*pb.Effect, error) {
	body, err := encode(output)
	if err != nil {
		return nil, err
	}
	request := &pb.ResolveEffectRequest{Effect: effect, State: state, Output: body}
	answer, err := invoke[pb.ResolveEffectResponse](ctx, c, request)
	return answer.GetEffect(), err
}

// Check fails unless the token is live and its run holds the target, or with Take can take it now.
func (c *Caller) Check(ctx context.Context, request *pb.CheckRequest) (*pb.CheckResponse, error) {
	answer, err := invoke[pb.CheckResponse](ctx, c, request)
	c.run.hold(answer.GetHolds()...)
	return answer, err
}

// Note logs a fact that a gate saw, such as git.commit. Labels are traced: keep user content out.
func (c *Caller) Note(ctx context.Context, request *pb.NoteRequest) error {
	return c.Call(ctx, request, &pb.NoteResponse{})
}

// Call makes the unary RPC that takes this request, filling in an empty token and request id.
func (c *Caller) Call(ctx context.Context, request, response proto.Message) error {
	return c.line.call(ctx, c.fill(request), response)
}

func invoke[R any, P interface {
	*R
	proto.Message
}](ctx context.Context, c *Caller, request proto.Message) (P, error) {
	response := P(new(R))
	if err := c.Call(ctx, request, response); err != nil {
		return nil, err
	}
	return response, nil
}

func (c *Caller) fill(request proto.Message) proto.Message {
	filled := proto.Clone(request)
	message := filled.ProtoReflect()
	if call := message.Descriptor().Fields().ByName("call"); call != nil {
		message = message.Mutable(call).Message()
	}
	setDefault := func(name protoreflect.Name, value string) {
		if field := message.Descriptor().Fields().ByName(name); field != nil && !message.Has(field) {
			message.Set(field, protoreflect.ValueOfString(value))
		}
	}
	setDefault("token", c.token())
	setDefault("request_id", c.line.requestID())
	return filled
}

type receiptResponse interface {
	proto.Message
	GetReceipt() *pb.Receipt
}

func (c *Caller) receive(ctx context.Context, request proto.Message, response receiptResponse, waited bool) (*pb.Receipt, error) {
	if err := c.line.call(ctx, request, response); err != nil {
		return nil, err
	}
	receipt := response.GetReceipt()
	c.run.hold(receipt.Holds...)
	if err := c.line.fetchBodies(ctx, receipt); err != nil {
		return nil, err
	}
	if c.token() != "" && waited && receipt.Outcome != nil {
		// Not under the caller's deadline: an outcome that was acknowledged must also be returned.
		read, scope := &pb.AcknowledgeRequest{Dispatches: []string{receipt.Dispatch}}, ctx
		if c.run != nil {
			scope = c.run.ctx
		}
		if err := c.Call(scope, read, &pb.AcknowledgeResponse{}); err != nil {
			return nil, err
		}
	}
	return receipt, nil
}
