package main

import (
	"errors"
	"fmt"
	"log"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// push never moves a tag. Nodes keep what they have pulled, so a controller and its movers could then differ.
func push(tag name.Tag, dir string) error {
	index, digest, err := readLayout(tag, dir)
	if err != nil {
		return err
	}
	login := remote.WithAuthFromKeychain(authn.DefaultKeychain)
	published, err := remote.Head(tag, login)
	if err == nil && published.Digest != digest {
		return fmt.Errorf("it is already published as %s, and this build is %s: choose a new VERSION", published.Digest, digest)
	}
	if err != nil && !isAbsent(err) {
		return err
	}
	if err := remote.WriteIndex(tag, index, login); err != nil {
		return err
	}
	log.Printf("Pushed %s@%s", tag, digest)
	return nil
}

func readLayout(tag name.Tag, dir string) (v1.ImageIndex, v1.Hash, error) {
	top, err := layout.ImageIndexFromPath(dir)
	if err != nil {
		return nil, v1.Hash{}, fmt.Errorf("%s holds no image: run make release first: %w", dir, err)
	}
	manifest, err := top.IndexManifest()
	if err != nil {
		return nil, v1.Hash{}, err
	}
	for _, entry := range manifest.Manifests {
		if entry.Annotations[nameAnnotation] == tag.String() {
			index, err := top.ImageIndex(entry.Digest)
			return index, entry.Digest, err
		}
	}
	return nil, v1.Hash{}, fmt.Errorf("%s was built under another name: run make release with this VERSION and REGISTRY", dir)
}

// isAbsent also counts a refusal, which is how some registries answer for a repository that the first push will create.
func isAbsent(err error) bool {
	answer, ok := errors.AsType[*transport.Error](err)
	return ok && (answer.StatusCode == http.StatusNotFound || answer.StatusCode == http.StatusForbidden)
}
