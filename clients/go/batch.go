package turnkeeper

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"turnkeeper.invalid/turnkeeper/pb"
)

const (
	maxRequestBytes   = 4<<20 - 4096
	callOverheadBytes = 64
	// A frame is sent when no call has joined it for a lull, or at the latest after gatherAtMost.
	lull         = 20 * time.Microsecond
	gatherAtMost = time.Millisecond
)

// batch is one Batch stream, from its first call until it breaks.
type batch struct {
	// ctx ends with the stream. Its cause is the error that broke it.
	ctx  context.Context
	end  context.CancelCauseFunc
	wake chan struct{}

	mu   sync.Mutex
	ids  uint64
	open map[uint64]chan *pb.BatchAnswer
	// Calls and interrupts that wait for the next frame.
	unsent map[uint64]*pb.BatchCall
}

// newBatch dials in the background, so that a caller can give up meanwhile. The context has the metadata.
func newBatch(ctx context.Context, conn *grpc.ClientConn, reached func()) *batch {
	b := &batch{wake: make(chan struct{}, 1), open: map[uint64]chan *pb.BatchAnswer{}, unsent: map[uint64]*pb.BatchCall{}}
	b.ctx, b.end = context.WithCancelCause(ctx)
	go func() {
		twoWay := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
		stream, err := conn.NewStream(b.ctx, twoWay, "/turnkeeper.v1.KeeperService/Batch")
		if err == nil {
			reached()
			go b.write(stream)
			err = b.read(stream)
		}
		b.end(err)
	}()
	return b
}

// call returns nil if the context or the stream ends before there is an answer.
func (b *batch) call(ctx context.Context, method string, request []byte) *pb.BatchAnswer {
	answered := make(chan *pb.BatchAnswer, 1)
	b.mu.Lock()
	b.ids++
	id := b.ids
	b.open[id] = answered
	b.put(&pb.BatchCall{Id: id, Method: method, Request: request})
	b.mu.Unlock()
	select {
	case answer := <-answered:
		return answer
	case <-ctx.Done():
	case <-b.ctx.Done():
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open[id] == nil {
		return <-answered
	}
	delete(b.open, id)
	if b.unsent[id] != nil {
		delete(b.unsent, id)
	} else {
		b.put(&pb.BatchCall{Id: id})
	}
	return nil
}

// put needs the lock.
func (b *batch) put(call *pb.BatchCall) {
	b.unsent[call.Id] = call
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

func (b *batch) read(stream grpc.ClientStream) error {
	for {
		var frame pb.BatchResponse
		if err := stream.RecvMsg(&frame); err != nil {
			return err
		}
		b.mu.Lock()
		for _, answer := range frame.Answers {
			if answered := b.open[answer.Id]; answered != nil {
				delete(b.open, answer.Id)
				answered <- answer
			}
		}
		b.mu.Unlock()
	}
}

func (b *batch) write(stream grpc.ClientStream) {
	for {
		select {
		case <-b.ctx.Done():
			return
		case <-b.wake:
		}
		b.gather()
		for calls := b.nextFrame(); len(calls) > 0; calls = b.nextFrame() {
			if stream.SendMsg(&pb.BatchRequest{Calls: calls}) != nil {
				return // The reader learns why.
			}
		}
	}
}

// gather lets the goroutines that are ready make their calls, since a frame costs the server far more than
// a call does. It yields, because a timer on an idle process cannot wait for less than a millisecond.
func (b *batch) gather() {
	start := time.Now()
	for joined := start; time.Since(joined) < lull && time.Since(start) < gatherAtMost; {
		runtime.Gosched()
		select {
		case <-b.wake:
			joined = time.Now()
		default:
		}
	}
}

// nextFrame takes as many of the oldest calls as fit in one message.
func (b *batch) nextFrame() (calls []*pb.BatchCall) {
	b.mu.Lock()
	defer b.mu.Unlock()
	room := maxRequestBytes
	for _, id := range slices.Sorted(maps.Keys(b.unsent)) {
		call := b.unsent[id]
		if room -= len(call.Request) + callOverheadBytes; room < 0 && calls != nil {
			break
		}
		calls = append(calls, call)
		delete(b.unsent, id)
	}
	return calls
}
