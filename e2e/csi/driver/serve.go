package driver

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/go-logr/logr"
	"google.golang.org/grpc"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Serve offers the node service to the kubelet with this root, under a driver's name, until stop is called.
func (n *Node) Serve(name, kubeletDir string, log logr.Logger) (stop func(), err error) {
	// The kubelet finds the socket there, and uses it for CSI too.
	socket := filepath.Join(kubeletDir, "plugins_registry", name)
	if err := os.Remove(socket); err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return nil, err
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true), grpc.UnaryInterceptor(
		func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			response, err := handle(ctx, req)
			if about, ok := req.(interface{ GetVolumeId() string }); ok {
				log.Info(info.FullMethod, "node", n.name, "volume", about.GetVolumeId(), "error", err)
			}
			return response, err
		}))
	csi.RegisterNodeServer(server, n)
	registration.RegisterRegistrationServer(server, &registrar{name: name})
	go func() { _ = server.Serve(listener) }()
	return server.Stop, nil
}

type registrar struct {
	registration.UnimplementedRegistrationServer
	name string
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: r.name, SupportedVersions: []string{"1.0.0"}}, nil
}

func (r *registrar) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}
