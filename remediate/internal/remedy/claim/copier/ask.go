package copier

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/helm-remediator/helm-remediator/internal/mover"
	"github.com/helm-remediator/helm-remediator/internal/step"
)

// askTimeout bounds one exchange with a mover.
const askTimeout = 3 * time.Second

// ask sends a request to a mover that stands by, and returns its reply.
func ask(ctx context.Context, env *step.Env, pod *corev1.Pod, request mover.Request) (mover.Reply, error) {
	request.ID, request.Number = env.Status.PlanID, rand.Uint64()
	ctx, cancel := context.WithTimeout(ctx, min(askTimeout, cmp.Or(env.Patience, askTimeout)))
	defer cancel()
	// The input stays open until the reply has come, because a container runtime closes the output when the input ends.
	input, send := io.Pipe()
	receive, output := io.Pipe()
	context.AfterFunc(ctx, func() { _, _ = input.Close(), output.CloseWithError(ctx.Err()) })
	go func() { _ = json.NewEncoder(send).Encode(request) }()
	go func() { _ = output.CloseWithError(env.Attach(ctx, pod, moverContainer, input, output)) }()

	lines := bufio.NewScanner(receive)
	for lines.Scan() {
		if reply, ok := request.ReadReply(lines.Bytes()); ok {
			return reply, nil
		}
	}
	return mover.Reply{}, cmp.Or(lines.Err(), io.ErrUnexpectedEOF)
}
