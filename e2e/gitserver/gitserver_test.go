package gitserver_test

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/gitserver"
)

func TestCloneFetchesLaterCommitsFromTheServer(t *testing.T) {
	g, server := NewWithT(t), gitserver.New(t)
	repository := server.Repository("team/fleet")
	repository.Commit(gitserver.Files{"old/a": "1"})
	clone := repository.Clone()
	commit := repository.Replace(gitserver.Files{"b": "2"})
	g.Expect(server.Fetches()).To(BeZero())

	gitserver.Git(t, clone, "pull", "--ff-only")
	g.Expect(gitserver.Git(t, clone, "rev-parse", "HEAD")).To(Equal(commit))
	g.Expect(gitserver.Git(t, clone, "ls-files")).To(Equal("b"))
	g.Expect(server.Fetches()).NotTo(BeZero())
}
