// The guarded turn, speaking the protocol of bench/callers/__init__.py.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"turnkeeper.invalid/turnkeeper"
)

type timing struct {
	Latencies []float64 `json:"latencies"`
	Elapsed   float64   `json:"elapsed"`
}

var (
	body = strings.Repeat("x", 256)
	keys atomic.Int64
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func handle(ctx context.Context, run *turnkeeper.Run) (any, error) {
	return run.Effect(ctx, turnkeeper.Intent{Key: "effect"}, func(context.Context, *turnkeeper.Effect) (any, error) {
		return "done", nil
	})
}

func drive(keeper *turnkeeper.Keeper, agents []string, seconds float64) (timed timing) {
	var callers sync.WaitGroup
	var recording sync.Mutex
	start := time.Now()
	for _, agent := range agents {
		callers.Go(func() {
			for more := true; more; more = time.Since(start).Seconds() < seconds {
				before := time.Now()
				work := turnkeeper.Work{Agent: agent, Body: body, Key: fmt.Sprint("key-", keys.Add(1))}
				if reply := must(keeper.Ask(context.Background(), work)).Body.Describe(); reply != "done" {
					log.Fatalf("The reply was %q.", reply)
				}
				recording.Lock()
				timed.Latencies = append(timed.Latencies, time.Since(before).Seconds())
				recording.Unlock()
			}
		})
	}
	callers.Wait()
	timed.Elapsed = time.Since(start).Seconds()
	return timed
}

func main() {
	callers, seconds := must(strconv.Atoi(os.Args[1])), must(strconv.ParseFloat(os.Args[2], 64))
	keeper := must(turnkeeper.Connect(turnkeeper.Config{}))
	defer keeper.Close()
	worker := keeper.Worker(turnkeeper.WorkerConfig{Capacity: int32(callers)})
	agents := make([]string, callers)
	for caller := range agents {
		agents[caller] = fmt.Sprintf("agent-%d-%d", os.Getpid(), caller)
		worker.Handle(agents[caller], nil, handle)
	}
	defer must(worker.Start(context.Background()))()

	input := bufio.NewScanner(os.Stdin)
	drive(keeper, agents, 0)
	drive(keeper, agents, min(1.5, seconds/2))
	fmt.Println()
	input.Scan()
	fmt.Println(string(must(json.Marshal(drive(keeper, agents, seconds)))))
	input.Scan()
}
