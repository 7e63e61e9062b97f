package source

import (
	"cmp"
	"net/url"
	"strings"

	sourcev1 "github.com/fluxcd/source-controller/api/v1"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/transport"
	"k8s.io/utils/ptr"
)

// location is where a source gets its revisions from.
type location struct {
	kind, url, ref string
	// isPinned is set for a Git reference that no merge moves.
	isPinned bool
}

func locationOf(source object) location {
	switch source := source.(type) {
	case *sourcev1.GitRepository:
		at := location{kind: sourcev1.GitRepositoryKind, url: source.Spec.URL, isPinned: true}
		switch ref := gitRef(source); {
		case ref.Commit != "":
			at.ref = "commit " + ref.Commit
		case ref.SemVer != "":
			at.ref = "semver " + ref.SemVer
		default:
			at.ref = fullName(ref).String()
			at.isPinned = fullName(ref).IsTag()
		}
		return at
	case *sourcev1.OCIRepository:
		ref := ptr.Deref(source.Spec.Reference, sourcev1.OCIRepositoryRef{})
		if ref.SemVer != "" {
			ref.Tag = "semver " + ref.SemVer + " " + ref.SemverFilter
		}
		return location{kind: sourcev1.OCIRepositoryKind, url: source.Spec.URL, ref: cmp.Or(ref.Digest, ref.Tag, "latest")}
	case *sourcev1.Bucket:
		return location{kind: sourcev1.BucketKind, url: source.Spec.Endpoint + "/" + source.Spec.BucketName, ref: source.Spec.Prefix}
	case *sourcev1.HelmRepository:
		return location{kind: sourcev1.HelmRepositoryKind, url: source.Spec.URL}
	}
	return location{}
}

// gitRef keeps only the field that counts, and the branch beside a commit.
func gitRef(source *sourcev1.GitRepository) sourcev1.GitRepositoryRef {
	ref := ptr.Deref(source.Spec.Reference, sourcev1.GitRepositoryRef{})
	switch {
	case ref.Commit != "":
		return sourcev1.GitRepositoryRef{Commit: ref.Commit, Branch: ref.Branch}
	case ref.Name != "":
		return sourcev1.GitRepositoryRef{Name: ref.Name}
	case ref.Tag != "":
		return sourcev1.GitRepositoryRef{Tag: ref.Tag}
	case ref.SemVer != "":
		return sourcev1.GitRepositoryRef{SemVer: ref.SemVer}
	}
	return sourcev1.GitRepositoryRef{Branch: cmp.Or(ref.Branch, "master")}
}

func fullName(ref sourcev1.GitRepositoryRef) plumbing.ReferenceName {
	switch {
	case ref.Name != "":
		return plumbing.ReferenceName(strings.TrimSuffix(ref.Name, "^{}"))
	case ref.Tag != "":
		return plumbing.NewTagReferenceName(ref.Tag)
	}
	return plumbing.NewBranchReferenceName(ref.Branch)
}

// gitRevision spells a revision as source-controller does.
func gitRevision(ref sourcev1.GitRepositoryRef, commit plumbing.Hash) string {
	return strings.TrimPrefix(cmp.Or(ref.Name, ref.Tag, ref.Branch)+"@sha1:"+commit.String(), "@")
}

// is reports whether two sources get the same revisions, even if they spell their URLs differently.
func (l location) is(other location) bool {
	return l.kind == other.kind && l.ref == other.ref &&
		(l.url == other.url || l.kind == sourcev1.GitRepositoryKind && sameRepository(l.url, other.url))
}

// sameRepository compares two Git URLs. One repository has other ports, and on some platforms other paths, for SSH and for HTTPS.
func sameRepository(first, second string) bool {
	a, errA := transport.NewEndpoint(first)
	b, errB := transport.NewEndpoint(second)
	if errA != nil || errB != nil || a.Protocol == b.Protocol && hasOwnPort(a) && hasOwnPort(b) && a.Port != b.Port {
		return false
	}
	return repositoryName(a) == repositoryName(b)
}

func hasOwnPort(e *transport.Endpoint) bool { return e.Port != 0 && e.Port != 22 }

func repositoryName(e *transport.Endpoint) string {
	host, name := strings.ToLower(e.Host), strings.TrimSuffix(strings.Trim(strings.ToLower(e.Path), "/"), ".git")
	if e.Protocol == "ssh" {
		host = strings.TrimPrefix(strings.TrimPrefix(host, "ssh."), "altssh.")
	}
	if host == "dev.azure.com" {
		name = strings.Replace(strings.TrimPrefix(name, "v3/"), "/_git/", "/", 1)
	}
	// Bitbucket Data Center serves HTTPS below scm.
	return host + "/" + strings.TrimPrefix(name, "scm/")
}

// shown returns a Git URL without its user, which may be a token.
func shown(address string) string {
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		return parsed.Scheme + "://" + parsed.Host + parsed.Path
	}
	return address[strings.LastIndex(address, "@")+1:]
}
