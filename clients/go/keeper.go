// Package turnkeeper is the Go client for Turnkeeper, which decides which execution of an AI agent may act
// now. It carries calls, keeps a lease and cancels handlers in time; the server decides everything else.
//
// Answers are the messages of package [pb], whose fields the proto documents.
package turnkeeper

import (
	"os"

	"turnkeeper.invalid/turnkeeper/pb"
)

// Keeper is a connection. Goroutines may share it.
type Keeper struct{ Caller }

// Connect returns a connection, which dials at its first call.
func Connect(config Config) (*Keeper, error) {
	endpoint, err := config.resolve()
	if err != nil {
		return nil, err
	}
	line, err := newLine(endpoint)
	if err != nil {
		return nil, err
	}
	traceparent := cleanText(os.Getenv("TRACEPARENT"))
	return &Keeper{Caller{line: line, token: secret(endpoint.token), traceparent: traceparent}}, nil
}

// Close ends the connection, its open calls and its handlers. To hand a worker's runs back at once, end
// [Worker.Serve] first.
func (k *Keeper) Close() error { return k.line.close() }

// Adopt acts as a run whose lease someone else holds. It makes no call.
func (k *Keeper) Adopt(token string) (*AdoptedRun, error) {
	if token == "" || !fitsHeader(token) { // With no token, its calls would be made as this key.
		return nil, garbled(pb.Reason_REASON_BAD_TOKEN, "token")
	}
	return &AdoptedRun{Caller{line: k.line, token: secret(token)}}, nil
}

// secret hides a token from the fmt package, which prints even unexported fields.
func secret(token string) func() string { return func() string { return token } }
