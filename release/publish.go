package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"helm.sh/helm/v3/pkg/registry"
)

// publish pushes the image before the chart, so that no chart names an image that is missing.
func publish(ctx context.Context, r release, dir string) error {
	index, err := readLayout(r, dir)
	if err != nil {
		return err
	}
	chart, err := os.ReadFile(filepath.Join(dir, r.chartFile()))
	if err != nil {
		return err
	}
	tag, err := name.NewTag(r.image())
	if err != nil {
		return err
	}
	if err := pushImage(ctx, tag, index); err != nil {
		return fmt.Errorf("pushing %s: %w", r.image(), err)
	}
	if err := pushChart(r.chart(), chart, onLoopback(tag.RegistryStr())); err != nil {
		return fmt.Errorf("pushing %s: %w", r.chart(), err)
	}
	return nil
}

func readLayout(r release, dir string) (v1.ImageIndex, error) {
	top, err := layout.ImageIndexFromPath(filepath.Join(dir, layoutDir))
	if err != nil {
		return nil, fmt.Errorf("%s holds no release: run make release first: %w", dir, err)
	}
	manifest, err := top.IndexManifest()
	if err != nil {
		return nil, err
	}
	for _, entry := range manifest.Manifests {
		if entry.Annotations[nameAnnotation] == r.image() {
			return top.ImageIndex(entry.Digest)
		}
	}
	return nil, fmt.Errorf("%s was not built as %s: run make release with this VERSION and REGISTRY", dir, r.image())
}

// pushImage never moves a tag: nodes keep what they have pulled, so a controller and its movers could differ.
func pushImage(ctx context.Context, tag name.Tag, index v1.ImageIndex) error {
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	options := []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)}
	published, err := remote.Head(tag, options...)
	if err == nil && published.Digest != digest {
		return fmt.Errorf("it is already published as %s, and this build is %s: choose a new VERSION", published.Digest, digest)
	}
	if err != nil && !absent(err) {
		return err
	}
	if err := remote.WriteIndex(tag, index, options...); err != nil {
		return err
	}
	log.Printf("Pushed %s@%s", tag, digest)
	return nil
}

// absent counts a refusal too, which is how some registries answer for a repository that the first push will create.
func absent(err error) bool {
	answer, ok := errors.AsType[*transport.Error](err)
	return ok && (answer.StatusCode == http.StatusNotFound || answer.StatusCode == http.StatusForbidden)
}

func pushChart(ref string, chart []byte, plainHTTP bool) error {
	var options []registry.ClientOption
	if plainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	client, err := registry.NewClient(options...)
	if err != nil {
		return err
	}
	pushed, err := client.Push(chart, ref)
	if err != nil {
		return err
	}
	log.Printf("Pushed oci://%s@%s", ref, pushed.Manifest.Digest)
	return nil
}

func onLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
