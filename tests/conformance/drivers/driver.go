// Drives the Go client. See ../driving.py for the protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	"turnkeeper.invalid/turnkeeper"
	"turnkeeper.invalid/turnkeeper/pb"
)

type object = map[string]any

type command struct {
	ID, Call                                        int
	Op, Run, Agent, Dispatch, Session, Key, Effect  string
	State, Target, What, Text, Pipe, Message, Throw string
	Token                                           *string
	Body                                            any
	Bytes                                           []byte
	Runs                                            [][]byte
	Span                                            []string
	Lease                                           float64
	Retry, Unfit                                    bool
	Agents                                          map[string]struct{ MaxLive, Attempts *int32 }
	Options                                         struct {
		turnkeeper.Work
		IfBusy, Reply, Until, Target, Digest, Scope string
		TimeoutSeconds                              float64
		KeyTTLSeconds                               *float64
		Wait, Take, Idempotent, WakeOnFirst         bool
	}
}

var (
	keeper           *turnkeeper.Keeper
	stopServing      = func() error { return nil }
	mailboxes, calls sync.Map
	printing         sync.Mutex
)

func emit(event object) {
	printing.Lock()
	defer printing.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(event); err != nil {
		log.Fatal(err)
	}
}

func seconds(value float64) time.Duration { return time.Duration(value * float64(time.Second)) }

func word(enum fmt.Stringer, prefix string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimPrefix(enum.String(), prefix)), "unspecified")
}

func (c *command) content() any {
	if c.Bytes != nil {
		return c.Bytes
	}
	return c.Body
}

func (c *command) work() turnkeeper.Work {
	o := c.Options
	w := o.Work
	w.Agent, w.Body, w.Timeout = c.Agent, c.content(), seconds(o.TimeoutSeconds)
	w.IfBusy = pb.IfBusy(pb.IfBusy_value["IF_BUSY_"+strings.ToUpper(o.IfBusy)])
	w.Reply = pb.Reply(pb.Reply_value["REPLY_"+strings.ToUpper(o.Reply)])
	if o.KeyTTLSeconds != nil {
		ttl := seconds(*o.KeyTTLSeconds)
		w.KeyTTL = &ttl
	}
	return w
}

func (c *command) intent() turnkeeper.Intent {
	o := c.Options
	return turnkeeper.Intent{
		Key: c.Key, Target: o.Target, Digest: []byte(o.Digest), TargetScope: o.Scope == "target", Idempotent: o.Idempotent,
	}
}

func showOutcome(outcome *pb.Outcome) object {
	if outcome == nil {
		return nil
	}
	return object{"state": word(outcome.State, "DISPATCH_STATE_"), "text": outcome.Body.Describe()}
}

func showReceipt(r *pb.Receipt, err error) (any, error) {
	return object{
		"dispatch": r.GetDispatch(), "session": r.GetSession(), "state": word(r.GetState(), "DISPATCH_STATE_"),
		"fold": word(r.GetFold(), "FOLD_"), "outcome": showOutcome(r.GetOutcome()),
	}, err
}

func showMessage(message *pb.Message) object {
	return object{"dispatch": message.GetDispatch(), "prompt": turnkeeper.RenderMessage(message)}
}

func is[E error](err error) bool { return errors.As(err, new(E)) }

func showError(err error) object {
	shown := object{"kind": "Error", "message": err.Error(), "outcome": nil}
	var refused *turnkeeper.RefusedError
	var failed *turnkeeper.NotCompletedError
	switch {
	case is[*turnkeeper.StoppedError](err):
		shown["kind"] = "Stopped"
	case errors.Is(err, context.Canceled):
		shown["kind"] = "Aborted"
	case errors.As(err, &refused) && errors.Is(err, refused.Reason):
		shown["kind"], shown["ids"], shown["outcome"] = refused.Reason.Error(), refused.IDs, showOutcome(refused.Outcome)
	case errors.As(err, &failed):
		shown["kind"], shown["outcome"] = "NotCompleted", showOutcome(failed.Outcome)
	case is[*turnkeeper.UnansweredError](err):
		shown["kind"] = "Unanswered"
	case is[*turnkeeper.NotEnteredError](err):
		shown["kind"] = "NotEntered"
	case is[*turnkeeper.EffectUnknownError](err):
		shown["kind"] = "EffectUnknown"
	case is[*pb.BodyMissingError](err):
		shown["kind"] = "BodyMissing"
	}
	return shown
}

func handle(ctx context.Context, run *turnkeeper.Run) (any, error) {
	mailbox := make(chan *command, 16)
	mailboxes.Store(run.ID, mailbox)
	span, outcomes := trace.SpanContextFromContext(ctx), []object{}
	for _, outcome := range run.Outcomes {
		outcomes = append(outcomes, showOutcome(outcome))
	}
	data, _ := run.Message.Body.Bytes()
	emit(object{"run": object{
		"id": run.ID, "dispatch": run.Dispatch, "attempt": run.Attempt, "wake": run.Wake, "token": run.Token(),
		"prompt": run.Prompt(), "bytes": append([]byte{}, data...), "contentType": run.Message.Body.GetContentType(),
		"outcomes": outcomes, "span": fmt.Sprintf("%s-%s", span.TraceID(), span.SpanID()),
	}})
	for {
		select {
		case <-ctx.Done():
			emit(object{"stopped": run.ID})
			return "half a result", nil
		case c := <-mailbox:
			switch {
			case c.Op == "return" && c.Unfit:
				return mailbox, nil
			case c.Op == "return":
				return c.content(), nil
			case c.Op == "throw" && c.Retry:
				return nil, fmt.Errorf("%s: %w", c.Message, turnkeeper.ErrRetry)
			case c.Op == "throw":
				return nil, errors.New(c.Message)
			}
			obey(ctx, run, c)
		}
	}
}

func perform(ctx context.Context, run *turnkeeper.Run, c *command) (value any, err error) {
	caller, acting := &keeper.Caller, (*turnkeeper.AdoptedRun)(nil)
	if run != nil {
		caller, acting = &run.Caller, &run.AdoptedRun
	} else if c.Token != nil {
		if acting, err = keeper.Adopt(*c.Token); err != nil {
			return nil, err
		}
		caller = &acting.Caller
	}
	if c.Span != nil {
		config := trace.SpanContextConfig{TraceFlags: trace.FlagsSampled}
		config.TraceID, _ = trace.TraceIDFromHex(c.Span[0])
		config.SpanID, _ = trace.SpanIDFromHex(c.Span[1])
		ctx = trace.ContextWithSpanContext(ctx, trace.NewSpanContext(config))
	}
	o, state := c.Options, pb.EffectState(pb.EffectState_value["EFFECT_STATE_"+strings.ToUpper(c.State)])

	switch c.Op {
	case "send":
		return showReceipt(caller.Send(ctx, c.work()))
	case "spawn":
		return showReceipt(caller.Spawn(ctx, c.work()))
	case "resume":
		return showReceipt(caller.Resume(ctx, c.work()))
	case "ask":
		outcome, err := caller.Ask(ctx, c.work())
		return showOutcome(outcome), err
	case "wait":
		until := pb.Stage(pb.Stage_value["STAGE_"+strings.ToUpper(o.Until)])
		request := &pb.WaitRequest{Dispatch: c.Dispatch, Agent: o.Agent, Until: until, TimeoutSeconds: o.TimeoutSeconds}
		return showReceipt(caller.WaitFor(ctx, request))
	case "cancel":
		answer, err := caller.Cancel(ctx, &pb.CancelRequest{Id: c.Dispatch, Wait: o.Wait})
		return answer.GetDispatches(), err
	case "closeSession":
		answer, err := caller.CloseSession(ctx, &pb.CloseSessionRequest{Session: c.Session})
		return answer.GetDispatches(), err
	case "enter":
		return nil, caller.Enter(ctx, turnkeeper.Entry{Work: c.work(), Lease: seconds(c.Lease)}, handle)
	case "serve":
		worker := keeper.Worker(turnkeeper.WorkerConfig{Lease: seconds(c.Lease)})
		for agent, policy := range c.Agents {
			worker.Handle(agent, &pb.Policy{MaxLive: policy.MaxLive, Attempts: policy.Attempts}, handle)
		}
		stop, err := worker.Start(context.Background())
		if err == nil {
			stopServing = stop
		}
		return nil, err
	case "stopServing":
		return nil, stopServing()
	case "abort":
		cancel, _ := calls.Load(c.Call)
		cancel.(context.CancelFunc)()
	case "effect":
		seen := object{"called": false}
		output, err := acting.Effect(ctx, c.intent(), func(_ context.Context, effect *turnkeeper.Effect) (any, error) {
			seen = object{"called": true, "fence": effect.Hold.GetFence(), "idempotencyKey": effect.IdempotencyKey}
			switch c.Throw {
			case "Panic":
				panic("it broke")
			case "Hang":
				emit(object{"id": "hanging"})
				<-ctx.Done()
				return nil, ctx.Err()
			}
			failures := map[string]error{"NotDone": fmt.Errorf("it broke: %w", turnkeeper.ErrNotDone), "Error": errors.New("it broke")}
			return c.content(), failures[c.Throw]
		})
		if err == nil {
			seen["text"], err = output.Text()
		}
		return seen, err
	case "beginEffect":
		effect, err := acting.BeginEffect(ctx, c.intent())
		return object{"verdict": word(effect.GetVerdict(), "VERDICT_"), "id": effect.GetEffect()}, err
	case "finishEffect":
		state, err := acting.FinishEffect(ctx, &turnkeeper.Effect{Effect: c.Effect}, state, c.content())
		return word(state, "EFFECT_STATE_"), err
	case "resolve":
		_, err = caller.Resolve(ctx, c.Effect, state, c.content())
	case "check":
		answer, err := caller.Check(ctx, &pb.CheckRequest{Target: c.Target, Take: o.Take})
		return answer.GetRun(), err
	case "note":
		err = caller.Note(ctx, &pb.NoteRequest{What: c.What, Labels: o.Labels})
	case "progress":
		err = acting.Progress(ctx, c.Text)
	case "nextSteer":
		message, err := run.NextSteer(ctx)
		return showMessage(message), err
	case "steers":
		messages, err := run.Steers(ctx)
		shown := []object{}
		for _, message := range messages {
			shown = append(shown, showMessage(message))
		}
		return shown, err
	case "acknowledge":
		err = acting.Acknowledge(ctx, c.Dispatch)
	case "answer":
		err = acting.Answer(ctx, c.Dispatch, c.content())
	case "complete":
		result := c.content()
		if o.WakeOnFirst {
			result = turnkeeper.WakeOnFirst{Result: result}
		}
		state, err := acting.Complete(ctx, result)
		return word(state, "DISPATCH_STATE_"), err
	case "look":
		return object{"fence": run.Hold(c.Target).GetFence(), "notices": len(run.Notices()), "prompt": run.Prompt()}, nil
	case "block":
		_, err = os.ReadFile(c.Pipe)
	case "render":
		var prompts []string
		for _, serialized := range c.Runs {
			var grant pb.Run
			err = errors.Join(err, proto.Unmarshal(serialized, &grant))
			prompts = append(prompts, turnkeeper.Render(&grant))
		}
		return prompts, err
	default:
		err = fmt.Errorf("no such op: %s", c.Op)
	}
	return nil, err
}

func obey(ctx context.Context, run *turnkeeper.Run, c *command) {
	if value, err := perform(ctx, run, c); err != nil {
		emit(object{"id": c.ID, "error": showError(err)})
	} else {
		emit(object{"id": c.ID, "value": value})
	}
}

func main() {
	var err error
	if keeper, err = turnkeeper.Connect(turnkeeper.Config{}); err != nil {
		log.Fatal(err)
	}
	for commands := json.NewDecoder(os.Stdin); commands.More(); {
		c := &command{}
		if err := commands.Decode(c); err != nil {
			log.Fatal(err)
		}
		if mailbox, ok := mailboxes.Load(c.Run); ok {
			mailbox.(chan *command) <- c
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		calls.Store(c.ID, cancel)
		go obey(ctx, nil, c)
	}
	if err := errors.Join(stopServing(), keeper.Close()); err != nil {
		log.Fatal(err)
	}
}
