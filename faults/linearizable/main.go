// Reads the operations on each target as JSON, and prints the targets whose history is not linearizable.
package main

import (
	"encoding/json"
	"log"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

type operation struct {
	Kind     string
	Run      string
	Fence    int64
	Called   int64
	Returned int64
}

// One target. A stopped run still holds it, but its token is no longer good.
type hold struct {
	run     string
	stopped bool
	fence   int64
}

func step(state, input, _ any) (bool, any) {
	now, op := state.(hold), input.(operation)
	holds := now.run == op.Run
	switch op.Kind {
	case "take":
		return now.run == "" && op.Fence > now.fence, hold{run: op.Run, fence: op.Fence}
	case "accepted":
		return holds && !now.stopped, now
	case "refused":
		return !holds || now.stopped, now
	case "stop":
		now.stopped = now.stopped || holds
		return true, now
	case "complete":
		return holds && !now.stopped, hold{fence: now.fence}
	case "lapse":
		return holds, hold{fence: now.fence}
	}
	log.Fatalf("unknown kind of operation %q", op.Kind)
	return false, now
}

func main() {
	var targets map[string][]operation
	if err := json.NewDecoder(os.Stdin).Decode(&targets); err != nil {
		log.Fatal(err)
	}
	model := porcupine.Model{Init: func() any { return hold{} }, Step: step}
	failures := map[string]porcupine.CheckResult{}
	for target, operations := range targets {
		var history []porcupine.Operation
		for _, op := range operations {
			history = append(history, porcupine.Operation{Input: op, Call: op.Called, Return: op.Returned})
		}
		// A check that runs out of time is a failure too.
		if result := porcupine.CheckOperationsTimeout(model, history, 2*time.Minute); result != porcupine.Ok {
			failures[target] = result
		}
	}
	if err := json.NewEncoder(os.Stdout).Encode(failures); err != nil {
		log.Fatal(err)
	}
}
