package source

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/Masterminds/semver/v3"
	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-git/go-billy/v5/osfs"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/format/packfile"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/sideband"
	"github.com/go-git/go-git/v5/plumbing/transport"
	githttp "github.com/go-git/go-git/v5/plumbing/transport/http"
	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
	"github.com/go-git/go-git/v5/storage/filesystem"
)

func init() {
	// Azure DevOps demands multi_ack, which go-git manages as long as it has no objects yet. Flux does the same.
	transport.UnsupportedCapabilities = []capability.Capability{capability.ThinPack}
	// The user's SSH settings must not send the cluster's key to another host.
	gitssh.DefaultSSHConfig = nil
}

// gitRemote is a repository on a Git server. It does not use go-git's Clone, which takes no transport that could keep
// the credentials to one host, and has no limit of size.
type gitRemote struct {
	access
	finder *Finder
}

// remoteOf takes the URL apart from the source, because a submodule has its own.
func (f *Finder) remoteOf(ctx context.Context, source *sourcev1.GitRepository, address string) (gitRemote, error) {
	if scheme, _, _ := strings.Cut(address, "://"); scheme == address || !slices.Contains([]string{"http", "https", "ssh"}, scheme) {
		return gitRemote{}, fmt.Errorf("the URL %s does not begin with https://, http:// or ssh://", shown(address))
	}
	a, err := f.accessTo(ctx, source, endpoint{URL: address, SecretRef: source.Spec.SecretRef, Timeout: source.Spec.Timeout})
	return gitRemote{a, f}, err
}

func (r gitRemote) open() (transport.UploadPackSession, error) {
	to, err := transport.NewEndpoint(r.address.String())
	if err != nil {
		return nil, errors.New("the URL is malformed")
	}
	user, password := cmp.Or(string(r.secret["username"]), to.User), cmp.Or(string(r.secret["password"]), to.Password)
	if to.Protocol == "ssh" {
		key, err := r.sshKey(to)
		if err != nil {
			return nil, err
		}
		return gitssh.DefaultClient.NewUploadPackSession(to, key)
	}
	var login transport.AuthMethod
	if token := r.secret["bearerToken"]; len(token) > 0 {
		login = &githttp.TokenAuth{Token: string(token)}
	} else if user != "" || password != "" {
		login = &githttp.BasicAuth{Username: user, Password: password}
	}
	to.User, to.Password = "", ""
	return githttp.NewClient(r.client()).NewUploadPackSession(to, login)
}

// sshKey never falls back on the user's agent or known hosts, since the commit may have chosen the host.
func (r gitRemote) sshKey(to *transport.Endpoint) (*gitssh.PublicKeys, error) {
	if len(r.secret["identity"]) == 0 || len(r.secret["known_hosts"]) == 0 {
		return nil, errors.New("SSH needs a Secret with the keys identity and known_hosts")
	}
	key, err := gitssh.NewPublicKeys(cmp.Or(to.User, "git"), r.secret["identity"], string(r.secret["password"]))
	if err != nil {
		return nil, fmt.Errorf("the Secret's identity: %w", err)
	}
	name, err := r.finder.file(r.secret["known_hosts"])
	if err != nil {
		return nil, err
	}
	hosts, err := gitssh.NewKnownHostsDb(name)
	if err != nil {
		return nil, errors.New("the Secret's known_hosts is malformed")
	}
	key.HostKeyCallback = hosts.HostKeyCallback()
	key.HostKeyAlgorithms = hosts.HostKeyAlgorithms(net.JoinHostPort(r.address.Hostname(), cmp.Or(r.address.Port(), "22")))
	return key, nil
}

// session runs a function once the server has listed its references.
func (r gitRemote) session(ctx context.Context, use func(context.Context, transport.UploadPackSession, *packp.AdvRefs) error) error {
	if err := r.silence(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var session transport.UploadPackSession
	var refs *packp.AdvRefs
	// go-git's SSH handshake heeds no context, so it is left behind if it hangs.
	greeted := make(chan error, 1)
	go func() {
		opened, err := r.open()
		if err == nil {
			context.AfterFunc(ctx, func() { _ = opened.Close() })
			session = opened
			refs, err = opened.AdvertisedReferencesContext(ctx)
		}
		greeted <- err
	}()
	select {
	case err := <-greeted:
		if err != nil {
			return err
		}
		return use(ctx, session, refs)
	case <-time.After(r.patience):
		return r.giveUp()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// resolve returns the commit that a reference names now, and its revision.
func (r gitRemote) resolve(ctx context.Context, ref sourcev1.GitRepositoryRef) (revision string, _ error) {
	refs, err := once(r.finder, "references "+r.key(), func() (listed *packp.AdvRefs, err error) {
		err = r.session(ctx, func(_ context.Context, _ transport.UploadPackSession, refs *packp.AdvRefs) error {
			listed = refs
			return nil
		})
		return listed, r.failed("listing the branches and tags", err)
	})()
	if err != nil {
		return "", err
	}
	if ref.SemVer != "" {
		if ref.Tag, err = newestTag(refs, ref.SemVer); err != nil {
			return "", fmt.Errorf("%s: %w", shown(r.address.String()), err)
		}
	}
	name := fullName(ref).String()
	commit := cmp.Or(refs.Peeled[name], refs.References[name])
	if commit.IsZero() {
		return "", fmt.Errorf("%s has no %s", shown(r.address.String()), name)
	}
	return gitRevision(ref, commit), nil
}

func newestTag(refs *packp.AdvRefs, constraint string) (string, error) {
	allowed, err := semver.NewConstraint(constraint)
	if err != nil {
		return "", fmt.Errorf("semver %s: %w", constraint, err)
	}
	var best, rival *semver.Version
	for _, name := range slices.Sorted(maps.Keys(refs.References)) {
		tag, isTag := strings.CutPrefix(name, "refs/tags/")
		version, err := semver.NewVersion(tag)
		switch {
		case !isTag || err != nil || strings.Count(tag, ".") < 2 || !allowed.Check(version):
		case best == nil || version.GreaterThan(best):
			best, rival = version, nil
		case version.Equal(best):
			if first := "refs/tags/" + best.Original(); cmp.Or(refs.Peeled[name], refs.References[name]) != cmp.Or(refs.Peeled[first], refs.References[first]) {
				rival = version
			}
		}
	}
	switch {
	case best == nil:
		return "", fmt.Errorf("no tag matches %s", constraint)
	case rival != nil:
		return "", fmt.Errorf("the tags %s and %s are the same version of different commits: name one as the tag", best.Original(), rival.Original())
	}
	return best.Original(), nil
}

// commit fetches the files of one commit.
func (r gitRemote) commit(ctx context.Context, hash plumbing.Hash) (*tree, error) {
	return once(r.finder, "commit "+hash.String()+r.key(), func() (files *tree, err error) {
		dir, err := os.MkdirTemp(r.finder.Scratch, "git")
		if err != nil {
			return nil, err
		}
		store := newStore(osfs.New(dir))
		err = r.session(ctx, func(ctx context.Context, session transport.UploadPackSession, refs *packp.AdvRefs) error {
			return fetch(ctx, session, requestFor(refs, hash), store)
		})
		if err == nil {
			files, err = readCommit(store, hash)
		}
		return files, r.failed("fetching the commit "+hash.String()[:12], err)
	})()
}

// requestFor asks for one commit without its history. If the server hands out only what it lists, it asks for all history.
func requestFor(refs *packp.AdvRefs, commit plumbing.Hash) *packp.UploadPackRequest {
	request, offers := packp.NewUploadPackRequestFromCapabilities(refs.Capabilities), refs.Capabilities.Supports
	var tips []plumbing.Hash
	for name, hash := range refs.References {
		if hash == commit || refs.Peeled[name] == commit {
			request.Wants = []plumbing.Hash{hash}
		}
		if name := plumbing.ReferenceName(name); name.IsBranch() || name.IsTag() {
			tips = append(tips, hash)
		}
	}
	if len(request.Wants) == 0 && offers(capability.AllowReachableSHA1InWant) {
		request.Wants = []plumbing.Hash{commit}
	}
	// Setting a capability fails only if it needs an argument.
	if len(request.Wants) == 0 {
		request.Wants = tips
	} else if offers(capability.Shallow) {
		request.Depth, _ = packp.DepthCommits(1), request.Capabilities.Set(capability.Shallow)
	}
	if offers(capability.NoProgress) {
		_ = request.Capabilities.Set(capability.NoProgress)
	}
	return request
}

func fetch(ctx context.Context, session transport.UploadPackSession, request *packp.UploadPackRequest, store *filesystem.Storage) error {
	response, err := session.UploadPack(ctx, request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Close() }()
	pack := &io.LimitedReader{R: response, N: maxBytes}
	if request.Capabilities.Supports(capability.Sideband64k) {
		pack.R = sideband.NewDemuxer(sideband.Sideband64k, response)
	} else if request.Capabilities.Supports(capability.Sideband) {
		pack.R = sideband.NewDemuxer(sideband.Sideband, response)
	}
	if err = packfile.UpdateObjectStorage(store, pack); pack.N == 0 {
		return errTooLarge
	}
	return err
}
