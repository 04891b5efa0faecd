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

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"turnkeeper.invalid/turnkeeper/pb"
)

const (
	maxRequestBytes = 4<<20 - 4096
	forever         = time.Duration(math.MaxInt64)
)

// line makes unary calls to whichever server answers.
type line struct {
	*endpoint
	servers  []*server
	current  atomic.Int32
	reached  atomic.Bool
	open     context.Context
	shut     context.CancelFunc
	idPrefix string
	ids      atomic.Int64
}

type server struct {
	address string
	conn    *grpc.ClientConn
	// Kept from a call that succeeded until the key is refused, since the key file may be replaced.
	metadata atomic.Pointer[metadata.MD]
}

func newLine(e *endpoint) (*line, error) {
	l := &line{endpoint: e, idPrefix: rand.Text()[:20]}
	l.open, l.shut = context.WithCancel(context.Background())
	l.ids.Store(1 << 32) // Of one width, so that ids sort by age.
	pings := keepalive.ClientParameters{Time: 20 * time.Second, Timeout: 10 * time.Second, PermitWithoutStream: true}
	if len(e.addresses) > 1 { // With another to turn to, a frozen server is given up as soon as grpc-go allows.
		pings.Time, pings.Timeout = 10*time.Second, 3*time.Second
	}
	for _, address := range e.addresses {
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
		if err != nil {
			return nil, errors.Join(err, l.close())
		}
		l.servers = append(l.servers, &server{address: address, conn: conn})
	}
	return l, nil
}

func (l *line) close() (err error) {
	if l.open.Err() != nil {
		return nil
	}
	l.shut()
	for _, s := range l.servers {
		err = errors.Join(err, s.conn.Close())
	}
	return err
}

func (l *line) requestID() string { return l.idPrefix + strconv.FormatInt(l.ids.Add(1), 16) }

// call repeats a request unchanged for as long as it is unavailable and the context lasts.
func (l *line) call(ctx context.Context, request, response proto.Message) error {
	start := time.Now()
	for failures := 1; ; failures++ {
		err := l.try(ctx, request, response)
		if !unavailable(err) {
			return err
		}
		if failures >= len(l.servers) && !l.reached.Load() && time.Since(start) >= l.connectTimeout {
			return err
		}
		if ended := sleep(ctx, l.pause(failures, err)); ended != nil {
			return errors.Join(ended, err)
		}
	}
}

func (l *line) try(ctx context.Context, request, response proto.Message) error {
	path, err := methodPath(request, response)
	if err != nil {
		return err
	}
	if size := proto.Size(request); size > maxRequestBytes {
		return refuse(pb.Reason_REASON_TOO_LARGE,
			"This request has %d bytes, and the limit is 4 MiB. Send less in one call.", size)
	}
	index := l.current.Load()
	s := l.servers[index]
	headers := s.metadata.Load()
	if headers == nil {
		if headers, err = l.headers(s.address); err != nil {
			return err
		}
	}

	var answerer peer.Peer
	err = s.conn.Invoke(metadata.NewOutgoingContext(ctx, *headers), path, request, response, grpc.Peer(&answerer))
	if answerer.Addr != nil {
		l.reached.Store(true)
	}
	switch {
	case err == nil:
		s.metadata.Store(headers)
		return nil
	case l.open.Err() != nil:
		return ErrClosed
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	default:
		err = l.refusal(status.Convert(err), s.address, request)
	}
	if errors.Is(err, ErrBadKey) {
		s.metadata.Store(nil)
	} else if unavailable(err) {
		l.current.CompareAndSwap(index, (index+1)%int32(len(l.servers)))
	}
	return err
}

func (l *line) headers(address string) (*metadata.MD, error) {
	headers := metadata.MD{}
	key, err := l.bearer(address)
	if key != "" {
		headers.Set("authorization", "Bearer "+key)
	}
	if l.namespace != "" {
		headers.Set("turnkeeper-namespace", l.namespace)
	}
	return &headers, err
}

func (l *line) refusal(answer *status.Status, address string, request proto.Message) error {
	for _, detail := range answer.Details() {
		if r, ok := detail.(*pb.Refusal); ok {
			return &RefusedError{Reason(r.Reason), r.Message, r.Ids, r.Outcome, r.RetryAfterSeconds}
		}
	}
	// gRPC gives a request that it cannot encode the same code as a broken stream, which would be retried.
	if _, err := proto.Marshal(request); err != nil {
		return refuse(pb.Reason_REASON_INVALID, "The request cannot be encoded: %v.", err)
	}
	switch answer.Code() {
	case codes.Unavailable, codes.Canceled, codes.DeadlineExceeded, codes.Internal:
		return l.noAnswer(address, answer.Message())
	}
	return refuse(pb.Reason_REASON_INTERNAL, "The server at %s answered %s: %s", address, answer.Code(), answer.Message())
}

func (l *line) noAnswer(address, cause string) error {
	advice := "Start one with `turnkeeper serve`, or set TURNKEEPER_ADDRESS."
	if slices.ContainsFunc(l.addresses, func(each string) bool { return !isLoopback(each) }) {
		advice = "Check TURNKEEPER_ADDRESS. A server on another machine needs TLS: see TURNKEEPER_TLS_CA."
	}
	return refuse(pb.Reason_REASON_UNAVAILABLE, "No server answers at %s (%s). %s", address, cause, advice)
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

// methodPath finds the unary RPC that takes this request.
func methodPath(request, response proto.Message) (string, error) {
	input := request.ProtoReflect().Descriptor()
	name := input.Name()[:len(strings.TrimSuffix(string(input.Name()), "Request"))]
	services := input.ParentFile().Services()
	for i := range services.Len() {
		method := services.Get(i).Methods().ByName(name)
		if method != nil && !method.IsStreamingServer() && method.Output() == response.ProtoReflect().Descriptor() {
			return "/" + string(services.Get(i).FullName()) + "/" + string(name), nil
		}
	}
	return "", refuse(pb.Reason_REASON_INVALID, "No unary RPC takes a %T and gives a %T.", request, response)
}
