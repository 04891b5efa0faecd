// The reviewer: checks a commit, and tags it if there is nothing to remark on.
package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"turnkeeper.invalid/turnkeeper"
)

type review struct {
	Remarks string `json:"remarks"`
}

func handler(repository string) turnkeeper.Handler {
	git := func(ctx context.Context, arguments ...string) ([]byte, error) {
		return exec.CommandContext(ctx, "git", append([]string{"-C", repository}, arguments...)...).Output()
	}
	return func(ctx context.Context, run *turnkeeper.Run) (any, error) {
		commit, err := run.Message.Body.Text()
		if err != nil {
			return nil, err
		}
		faults, err := git(ctx, "show", "--check", "--format=", "--end-of-options", commit)
		if first, _, found := strings.Cut(string(faults), "\n"); found {
			return review{first}, nil
		} else if err != nil {
			return nil, err
		}
		approve := turnkeeper.Intent{Key: "approve", Target: "git:" + repository}
		_, err = run.Effect(ctx, approve, func(ctx context.Context, _ *turnkeeper.Effect) (any, error) {
			return git(ctx, "tag", "--", "approved", commit)
		})
		return review{}, err
	}
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	keeper, err := turnkeeper.Connect(turnkeeper.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer keeper.Close()

	worker := keeper.Worker(turnkeeper.WorkerConfig{})
	worker.Handle("reviewer", nil, handler(os.Args[1]))
	if err := worker.Serve(ctx); err != nil {
		log.Fatal(err)
	}
}
