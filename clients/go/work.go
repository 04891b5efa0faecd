package turnkeeper

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Work is one message or task, and how it is asked for. The proto's Work and Call document each field.
type Work struct {
	Agent string
	// Body is a string, a []byte, a [*pb.Body], or any value that encodes as JSON. At most 1 MiB.
	Body any

	Session string
	Fork    bool
	// Key is the work key. A call under the key of unfinished or recently completed work joins it.
	Key string
	// KeyTTL overrides the agent's policy. A pointer to 0 frees the key on completion.
	KeyTTL  *time.Duration
	Targets []string
	Expect  []string
	Labels  map[string]string
	After   string
	IfBusy  pb.IfBusy

	Reply        pb.Reply
	SteerReply   bool
	MaxExchanges int32
	AnnounceTo   string

	SourceChannel, SourceTool string

	// RequestID is made up if it is empty.
	RequestID      string
	Sender         string
	AsUser         bool
	CreateAgent    bool
	AllowDuplicate bool
	Again          bool
	// Timeout is how long an inline call or an Enter waits. Unlike a context's deadline, it gets an answer.
	Timeout time.Duration
}

// What to do when the session has an unfinished dispatch.
const (
	Queue   = pb.IfBusy_IF_BUSY_QUEUE
	Steer   = pb.IfBusy_IF_BUSY_STEER
	Replace = pb.IfBusy_IF_BUSY_REPLACE
	Refuse  = pb.IfBusy_IF_BUSY_REFUSE
)

// The one way by which a call's outcome returns.
const (
	ReplyInline = pb.Reply_REPLY_INLINE
	ReplyJoin   = pb.Reply_REPLY_JOIN
	ReplyInbox  = pb.Reply_REPLY_INBOX
	ReplyNone   = pb.Reply_REPLY_NONE
)

// The states of a dispatch.
const (
	Pending   = pb.DispatchState_DISPATCH_STATE_PENDING
	Running   = pb.DispatchState_DISPATCH_STATE_RUNNING
	Waiting   = pb.DispatchState_DISPATCH_STATE_WAITING
	Completed = pb.DispatchState_DISPATCH_STATE_COMPLETED
	Stalled   = pb.DispatchState_DISPATCH_STATE_STALLED
	Failed    = pb.DispatchState_DISPATCH_STATE_FAILED
	Cancelled = pb.DispatchState_DISPATCH_STATE_CANCELLED
)

func (c *Caller) describe(ctx context.Context, w Work) (*pb.Work, *pb.Call, error) {
	body, err := encode(w.Body)
	work := &pb.Work{
		Agent: w.Agent, Body: body, Session: w.Session, Fork: w.Fork, Key: w.Key,
		Targets: w.Targets, Expect: w.Expect, Labels: w.Labels, After: w.After, IfBusy: w.IfBusy,
		Reply: w.Reply, SteerReply: w.SteerReply, MaxExchanges: w.MaxExchanges, AnnounceTo: w.AnnounceTo,
		SourceChannel: w.SourceChannel, SourceTool: w.SourceTool,
	}
	if w.KeyTTL != nil {
		work.KeyTtlSeconds = proto.Float64(w.KeyTTL.Seconds())
	}
	call := &pb.Call{
		RequestId: cmp.Or(w.RequestID, c.line.requestID()), Token: c.token(), Sender: w.Sender, AsUser: w.AsUser,
		CreateAgent: w.CreateAgent, AllowDuplicate: w.AllowDuplicate, Again: w.Again,
		Traceparent: cmp.Or(traceparent(ctx), c.traceparent), TimeoutSeconds: w.Timeout.Seconds(),
	}
	return work, call, err
}
