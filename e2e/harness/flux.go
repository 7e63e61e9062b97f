package harness

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"syscall"

	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/helm-remediator/helm-remediator/e2e/standin/kustomize"
	"github.com/helm-remediator/helm-remediator/e2e/standin/notification"
)

const eventsHost = "127.0.0.1:9793"

// EventsAddr is notification-controller's, for a controller in the test's process.
const EventsAddr = "http://" + eventsHost + "/"

func startKustomizeController(ctx context.Context, mgr ctrl.Manager) error {
	if program := os.Getenv("KUSTOMIZE_CONTROLLER_BIN"); program != "" {
		return startReal(ctx, "kustomize-controller", program, "--concurrent=16", "--requeue-dependency=1s", "--no-remote-bases")
	}
	return kustomize.Setup(mgr, Client)
}

func startNotificationController(ctx context.Context) error {
	if program := os.Getenv("NOTIFICATION_CONTROLLER_BIN"); program != "" {
		return startReal(ctx, "notification-controller", program, "--events-addr="+eventsHost, "--receiverAddr=127.0.0.1:9794")
	}
	listener, err := net.Listen("tcp", eventsHost)
	if err == nil {
		go func() { panic(http.Serve(listener, notification.Handler(Client))) }()
	}
	return err
}

// startReal runs one of Flux's own controllers until the tests end.
func startReal(ctx context.Context, name, program string, args ...string) error {
	log, err := os.Create(logPath(name))
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, append(args, "--metrics-addr=127.0.0.1:0", "--health-addr=127.0.0.1:0")...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		if err := cmd.Wait(); ctx.Err() == nil {
			panic(fmt.Sprintf("%s ended: %v\n%s", name, err, logTail(name, "", 20)))
		}
	}()
	return nil
}
