package turnkeeper

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf16"

	"google.golang.org/protobuf/reflect/protoreflect"

	"turnkeeper.invalid/turnkeeper/pb"
)

var origins = map[pb.Origin]string{
	pb.Origin_ORIGIN_USER:          "Message from a person",
	pb.Origin_ORIGIN_INTER_SESSION: "Message from an agent, not from a person",
	pb.Origin_ORIGIN_REPLY:         "Reply from an agent, not from a person",
	pb.Origin_ORIGIN_CHILD_RESULT:  "Result of a child, not from a person",
	pb.Origin_ORIGIN_ANNOUNCE:      "Outcome to announce, not from a person",
}

var hidden = regexp.MustCompile(`[\x7f-\xa0\xad\x{61c}\x{1680}\x{180e}\x{2000}-\x{200f}\x{2028}-\x{202f}` +
	`\x{205f}-\x{206f}\x{3000}\x{feff}\x{fff9}-\x{fffb}\x{e0000}-\x{e0fff}]`)

// Render turns a run's message, history, outcomes and notices into text for a model. Steers are left to
// whoever acknowledges them.
//
// A header is a line that starts with "[turnkeeper]". Every line of a body starts with "> ", so no body can
// forge one. The one exception is a person's message, which comes first and as it is.
func Render(run *pb.Run) string {
	var p prompt
	person := run.Message.GetProvenance().GetKind() == pb.Origin_ORIGIN_USER
	if !person {
		p.message("", run.Message)
	}
	p.history(run)
	for _, outcome := range run.Outcomes {
		p.outcome("", outcome)
	}
	for _, notice := range run.Notices {
		p.section("Notice", notice.Message)
	}
	switch {
	case !person:
		return p.String()
	case p.Len() == 0:
		return run.Message.Body.Describe()
	}
	return run.Message.Body.Describe() + "\n\n" + p.String()
}

// RenderMessage renders one message, such as a steer: a person's as it is, any other under its origin.
func RenderMessage(message *pb.Message) string { return Render(&pb.Run{Message: message}) }

// RenderOutcome renders one outcome with its reports and evidence, such as the answer of a tool that asks
// another agent.
func RenderOutcome(outcome *pb.Outcome) string {
	var p prompt
	p.outcome("", outcome)
	return p.String()
}

type prompt struct{ strings.Builder }

func (p *prompt) message(lead string, m *pb.Message) {
	origin := m.GetProvenance()
	facts := fact("sender", origin.GetSourceAgent()) + fact("session", origin.GetSourceSession()) +
		fact("run", origin.GetSourceRun()) + fact("dispatch", m.GetDispatch()) + fact("key", m.GetKey()) +
		fact("state", word(m.GetOutcomeState())) +
		fact("declared_channel", origin.GetDeclaredChannel()) + fact("declared_tool", origin.GetDeclaredTool())
	p.section(lead+cmp.Or(origins[origin.GetKind()], "Message from the system")+":"+facts, m.GetBody().Describe())
}

func (p *prompt) outcome(lead string, o *pb.Outcome) {
	for _, report := range o.Reports {
		p.message(lead+"Report. ", report)
	}
	facts := fact("agent", o.Agent) + fact("dispatch", o.Dispatch) + fact("key", o.Key) + fact("state", word(o.State)) +
		fact("reason", o.Reason) + fact("effects", o.EffectCount) + fact("children", o.ChildCount)
	p.section(lead+"Outcome of work that you asked for:"+facts, o.Body.Describe())
}

func (p *prompt) history(run *pb.Run) {
	if run.Attempt > 1 {
		p.section(fmt.Sprintf("This is attempt %d. Do not repeat what an earlier attempt did.", run.Attempt), "")
	}
	if run.Wake != 0 {
		p.section("You have worked on this message before, and waited. Go on from there.", "")
	}
	for _, message := range run.History.GetSteers() {
		p.message("Read earlier. ", message)
	}
	unread := map[string]bool{}
	for _, outcome := range run.Outcomes {
		unread[outcome.Dispatch] = true
	}
	for _, call := range run.History.GetCalls() {
		switch {
		case unread[call.Dispatch]:
		case call.Outcome != nil:
			p.outcome("Read earlier. ", call.Outcome)
		default:
			p.section("Sent earlier:"+fact("agent", call.Agent)+fact("dispatch", call.Dispatch)+fact("state", word(call.State)), "")
		}
	}
	for _, e := range run.History.GetEffects() {
		p.section("Earlier effect:"+fact("key", e.Key)+fact("target", e.Target)+fact("state", word(e.State)), e.Output.Describe())
	}
}

func (p *prompt) section(header, text string) {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
	p.WriteString("[turnkeeper] " + header + "\n")
	last := '\n'
	for _, char := range text {
		// All that anything might show as a line break.
		if strings.ContainsRune("\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029", last) && (last != '\r' || char != '\n') {
			p.WriteString("> ")
		}
		p.WriteRune(char)
		last = char
	}
	if last != '\n' {
		p.WriteByte('\n')
	}
}

// fact quotes a name, which is users' text too. As a JSON string it cannot end its own quotes, or the line.
func fact[T string | int32](name string, value T) string {
	if value == *new(T) {
		return ""
	}
	quoted, _ := marshal(value)
	return " " + name + "=" + hidden.ReplaceAllStringFunc(string(quoted), func(found string) (escaped string) {
		for _, unit := range utf16.Encode([]rune(found)) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

// word gives "failed" for DISPATCH_STATE_FAILED, and "" for a value that is unspecified or newer than this client.
func word(enum protoreflect.Enum) string {
	values := enum.Descriptor().Values()
	value := values.ByNumber(enum.Number())
	if value == nil || enum.Number() == 0 {
		return ""
	}
	return strings.ToLower(string(value.Name()[len(values.Get(0).Name())-len("UNSPECIFIED"):]))
}
