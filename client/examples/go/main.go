// Runs a command under a profile, on the worker's own pipes: no byte passes through spawnd.
//
// usage: run PROFILE COMMAND [ARG]...
package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	spawndv1 "spawnd/v1"
)

const exitFailed = 125

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: run PROFILE COMMAND [ARG]...")
		os.Exit(exitFailed)
	}
	exited, err := run(os.Args[1], os.Args[2:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "run:", err)
		os.Exit(exitFailed)
	}
	if signal := exited.GetSignal(); signal != 0 {
		os.Exit(128 + int(signal))
	}
	if exited.Cause != spawndv1.Exited_CAUSE_FINISHED {
		fmt.Fprintln(os.Stderr, "run: the broker ended the command:", exited.Cause)
		os.Exit(exitFailed)
	}
	os.Exit(int(exited.GetExitCode()))
}

func run(profile string, argv []string) (*spawndv1.Exited, error) {
	socket := os.Getenv("SPAWND_SOCKET")
	if socket == "" {
		socket = os.Getenv("XDG_RUNTIME_DIR") + "/spawnd/broker.sock"
	}
	descriptors, err := openChannel(socket)
	if err != nil {
		return nil, err
	}
	defer descriptors.conn.Close()
	// WithInsecure, because Debian 12's gRPC has no credentials/insecure yet.
	conn, err := grpc.Dial("localhost", grpc.WithInsecure(), grpc.WithDisableRetry(),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			return net.Dial("unix", socket)
		}))
	if err != nil {
		return nil, err
	}
	defer conn.Close() // This ends a worker that is still running.

	cwd, _ := os.Getwd() // With none, the worker starts in its home.
	call, err := spawndv1.NewBrokerClient(conn).Spawn(context.Background(), &spawndv1.SpawnRequest{
		ChannelId: descriptors.id,
		Command: &spawndv1.Command{
			Profile:   profile,
			Argv:      argv,
			CallerCwd: cwd,
			Stdio:     &spawndv1.Stdio{Input: spawndv1.Stdio_MODE_PIPE},
		},
	})
	if err != nil {
		return nil, err
	}
	var outputs sync.WaitGroup
	for {
		event, err := call.Recv()
		if err != nil {
			if reason := call.Trailer().Get("spawnd-reason"); len(reason) > 0 {
				return nil, fmt.Errorf("%s (%s)", status.Convert(err).Message(), reason[0])
			}
			return nil, err
		}
		switch event := event.Event.(type) {
		case *spawndv1.SpawnEvent_Started:
			files, err := descriptors.take(event.Started.SpawnId)
			if err != nil {
				return nil, err
			}
			relay(files, &outputs)
		case *spawndv1.SpawnEvent_Denied:
			// Quoted, because a worker chooses the names in these.
			fmt.Fprintf(os.Stderr, "spawnd: %q\n", event.Denied.Message)
		case *spawndv1.SpawnEvent_Notice:
			fmt.Fprintf(os.Stderr, "spawnd: %q\n", event.Notice.Message)
		case *spawndv1.SpawnEvent_Exited:
			outputs.Wait()
			return event.Exited, nil
		}
	}
}

// relay joins this process's standard streams to the worker's pipes, and closes every file.
func relay(files map[spawndv1.Descriptor_Role]*os.File, outputs *sync.WaitGroup) {
	copyOutput := func(to, from *os.File) {
		defer outputs.Done()
		defer from.Close()
		io.Copy(to, from)
	}
	for role, file := range files {
		switch role {
		case spawndv1.Descriptor_ROLE_STDIN:
			go func(pipe *os.File) {
				defer pipe.Close()
				io.Copy(pipe, os.Stdin)
			}(file)
		case spawndv1.Descriptor_ROLE_STDOUT:
			outputs.Add(1)
			go copyOutput(os.Stdout, file)
		case spawndv1.Descriptor_ROLE_STDERR:
			outputs.Add(1)
			go copyOutput(os.Stderr, file)
		default:
			file.Close()
		}
	}
}
