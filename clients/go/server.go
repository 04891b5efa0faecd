package turnkeeper

import (
	"cmp"
	"context"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"turnkeeper.invalid/turnkeeper/pb"
)

// request is a call that is ready for any number of tries.
type request struct {
	method  string
	payload []byte
	token   string // The one that the payload has, if any.
}

// server is a connection to one address: its stream, and what that stream's failures mean.
type server struct {
	*endpoint
	address string
	conn    *grpc.ClientConn
	reached atomic.Bool

	mu    sync.Mutex
	batch *batch
}

func newServer(e *endpoint, address string) (*server, error) {
	pings := keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second, PermitWithoutStream: true}
	if len(e.addresses) > 1 { // With another to turn to, a frozen server is given up as soon as grpc-go allows.
		pings.Time, pings.Timeout = 10*time.Second, 3*time.Second
	}
	security, target := credentials.NewTLS(e.tls), "passthrough:///"+address
	if e.tls == nil && isLoopback(address) {
		security = insecure.NewCredentials()
	}
	if strings.HasPrefix(address, "unix:") {
		target = address
	}
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(), // A proxy from the environment would see the key.
		grpc.WithDisableRetry(),
		grpc.WithKeepaliveParams(pings),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond,
			},
			MinConnectTimeout: 3 * time.Second,
		}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)),
	)
	return &server{endpoint: e, address: address, conn: conn}, err
}

// call makes one try.
func (s *server) call(ctx context.Context, r request, response proto.Message) error {
	stream, shared, err := s.stream(r.token)
	if err != nil {
		return err
	} else if !shared {
		defer stream.end(nil)
	}
	answer := stream.call(ctx, r.method, r.payload)
	switch {
	case answer == nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case answer == nil:
		return s.explain(context.Cause(stream.ctx))
	case len(answer.Refusal) == 0:
		return proto.Unmarshal(answer.Response, response)
	}
	var refusal pb.Refusal
	err = proto.Unmarshal(answer.Refusal, &refusal)
	return cmp.Or(err, refusedBy(&refusal))
}

// stream returns the open stream or a new one, which needs a bearer. With no key that is the call's
// token, so no other call may share the stream.
func (s *server) stream(token string) (stream *batch, shared bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if stream = s.batch; stream != nil && stream.ctx.Err() == nil {
		return stream, true, nil
	}
	key, err := s.bearer(s.address)
	if err != nil {
		return nil, false, err
	}
	headers := metadata.MD{}
	if bearer := cmp.Or(key, token); !fitsHeader(bearer) {
		return nil, false, garbled(pb.Reason_REASON_BAD_TOKEN, "token")
	} else if bearer != "" {
		headers.Set("authorization", "Bearer "+bearer)
	}
	if s.namespace != "" {
		headers.Set("turnkeeper-namespace", s.namespace)
	}
	stream = newBatch(metadata.NewOutgoingContext(context.Background(), headers), s.conn, func() { s.reached.Store(true) })
	if key != "" {
		s.batch = stream
	}
	return stream, key != "", nil
}

// explain turns the error that ended a stream into a refusal.
func (s *server) explain(err error) error {
	ended := status.Convert(err)
	for _, detail := range ended.Details() {
		if refusal, ok := detail.(*pb.Refusal); ok {
			return refusedBy(refusal)
		}
	}
	broken := []codes.Code{codes.Unavailable, codes.Canceled, codes.DeadlineExceeded, codes.Internal}
	if err == io.EOF || slices.Contains(broken, ended.Code()) {
		return s.noAnswer(ended.Message())
	}
	return refuse(pb.Reason_REASON_INTERNAL, "The server at %s answered %s: %s", s.address, ended.Code(), ended.Message())
}

func (s *server) noAnswer(cause string) error {
	advice := "Start one with `turnkeeper serve`, or set TURNKEEPER_ADDRESS."
	if slices.ContainsFunc(s.addresses, func(each string) bool { return !isLoopback(each) }) {
		advice = "Check TURNKEEPER_ADDRESS. A server on another machine needs TLS: see TURNKEEPER_TLS_CA."
	}
	return refuse(pb.Reason_REASON_UNAVAILABLE, "No server answers at %s (%s). %s", s.address, cause, advice)
}
