package turnkeeper

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"

	"turnkeeper.invalid/turnkeeper/pb"
)

const forever = time.Duration(math.MaxInt64)

// line makes calls to whichever server answers.
type line struct {
	*endpoint
	// One of each for every address. Renewals go apart, so that no backlog of calls delays them.
	servers, renewers []*server

	current  atomic.Int32
	open     context.Context
	shut     context.CancelFunc
	idPrefix string
	ids      atomic.Int64
}

func newLine(e *endpoint) (*line, error) {
	l := &line{endpoint: e, idPrefix: rand.Text()[:20]}
	l.open, l.shut = context.WithCancel(context.Background())
	l.ids.Store(1 << 32) // Of one width, so that ids sort by age.
	for _, address := range e.addresses {
		for _, list := range []*[]*server{&l.servers, &l.renewers} {
			s, err := newServer(e, address)
			if err != nil {
				return nil, errors.Join(err, l.close())
			}
			*list = append(*list, s)
		}
	}
	return l, nil
}

func (l *line) close() (err error) {
	if l.open.Err() != nil {
		return nil
	}
	l.shut()
	for _, s := range slices.Concat(l.servers, l.renewers) {
		err = errors.Join(err, s.conn.Close())
	}
	return err
}

func (l *line) reached() bool {
	return slices.ContainsFunc(slices.Concat(l.servers, l.renewers), func(s *server) bool { return s.reached.Load() })
}

func (l *line) requestID() string { return l.idPrefix + strconv.FormatInt(l.ids.Add(1), 16) }

// call repeats a request unchanged for as long as it is unavailable and the context lasts.
func (l *line) call(ctx context.Context, request, response proto.Message) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := l.try(ctx, l.servers, request, response)
		if !unavailable(err) {
			return err
		}
		if failures >= len(l.servers) && !l.reached() && time.Since(start) >= l.connectTimeout {
			return err
		}
		if ended := sleep(ctx, l.pause(failures, err)); ended != nil {
			return errors.Join(ended, err)
		}
	}
}

func (l *line) try(ctx context.Context, servers []*server, message, response proto.Message) error {
	request, err := serialize(message, response)
	if err != nil {
		return err
	}
	index := l.current.Load()
	if err = context.Cause(ctx); err == nil {
		err = servers[index].call(ctx, request, response)
	}
	if err != nil && l.open.Err() != nil {
		return ErrClosed
	}
	if unavailable(err) {
		l.current.CompareAndSwap(index, (index+1)%int32(len(l.servers)))
	}
	return err
}

// renew makes one try at a Renew. A server that has not answered in time is left for the next.
func (l *line) renew(ctx context.Context, timeout time.Duration, request *pb.RenewRequest) (*pb.RenewResponse, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, l.servers[l.current.Load()].noAnswer("a renewal timed out"))
	defer cancel()
	answer := &pb.RenewResponse{}
	return answer, l.try(ctx, l.renewers, request, answer)
}

// pause is how long to wait after this many failures in a row.
func (l *line) pause(failures int, last error) (pause time.Duration) {
	if failures >= len(l.servers) { // Each address has had its turn.
		pause = growingPause(failures)
	}
	if refused := (*RefusedError)(nil); errors.As(last, &refused) {
		pause = max(pause, duration(refused.retryAfterSeconds))
	}
	return pause
}

func growingPause(tries int) time.Duration {
	half := min(10*time.Millisecond<<min(tries, 5), 250*time.Millisecond)
	return half + mathrand.N(half)
}

func unavailable(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOverloaded)
}

func sleep(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(pause):
		return nil
	}
}

func serialize(message, response proto.Message) (r request, err error) {
	if r.method = methodName(message, response); r.method == "" {
		return r, refuse(pb.Reason_REASON_INVALID, "No unary RPC takes a %T and gives a %T.", message, response)
	}
	if r.payload, err = proto.Marshal(message); err != nil {
		return r, refuse(pb.Reason_REASON_INVALID, "The request cannot be encoded: %v.", err)
	}
	if len(r.payload) > maxRequestBytes {
		return r, refuse(pb.Reason_REASON_TOO_LARGE,
			"This request has %d bytes, and the limit is 4 MiB. Send less in one call.", len(r.payload))
	}
	switch message := message.(type) {
	case interface{ GetToken() string }:
		r.token = message.GetToken()
	case interface{ GetCall() *pb.Call }:
		r.token = message.GetCall().GetToken()
	}
	return r, nil
}

// methodName finds the unary RPC that takes this request and gives this response.
func methodName(request, response proto.Message) string {
	input := request.ProtoReflect().Descriptor()
	name := input.Name()[:len(strings.TrimSuffix(string(input.Name()), "Request"))]
	services := input.ParentFile().Services()
	for i := range services.Len() {
		method := services.Get(i).Methods().ByName(name)
		if method != nil && !method.IsStreamingServer() && method.Output() == response.ProtoReflect().Descriptor() {
			return string(name)
		}
	}
	return ""
}
