package kube

import (
	"context"
	"io"
	"net/http"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
)

// Attach connects to the input and output of a pod's container, until the container or the context ends.
type Attach func(ctx context.Context, pod *corev1.Pod, container string, in io.Reader, out io.Writer) error

// AttachWith returns an Attach with the identity of a config and its client.
func AttachWith(config *rest.Config, core corev1client.CoreV1Interface) Attach {
	return func(ctx context.Context, pod *corev1.Pod, container string, in io.Reader, out io.Writer) error {
		url := core.RESTClient().Get().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("attach").
			VersionedParams(&corev1.PodAttachOptions{Container: container, Stdin: true, Stdout: true}, scheme.ParameterCodec).URL()
		stream, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
		if err != nil {
			return err
		}
		// The logger is discarded because the stream would log the end of the context as several errors.
		return stream.StreamWithContext(logr.NewContext(ctx, logr.Discard()), remotecommand.StreamOptions{Stdin: in, Stdout: out})
	}
}
