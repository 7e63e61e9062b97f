package transfer

import (
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestOnlyDirectoriesCountAsEmpty(t *testing.T) {
	g, dir := NewWithT(t), t.TempDir()
	run := func() error {
		return Run(t.Context(), Options{Flags: protocol.Flags{Pass: protocol.Inspect, ID: "id", Source: dir, StallTimeout: time.Minute}}, io.Discard)
	}
	g.Expect(os.MkdirAll(filepath.Join(dir, "sub", "path"), 0o755)).To(Succeed())
	g.Expect(os.Mkdir(filepath.Join(dir, lostAndFound), 0o700)).To(Succeed())
	g.Expect(run()).To(Succeed())
	g.Expect(os.ReadDir(dir)).To(HaveLen(2), "nothing is written")
	for _, name := range []string{"sub/path/.hidden", lostAndFound + "/recovered"} {
		g.Expect(os.WriteFile(filepath.Join(dir, name), nil, 0o600)).To(Succeed())
		g.Expect(run()).To(MatchError(ContainSubstring(name)))
		g.Expect(os.Remove(filepath.Join(dir, name))).To(Succeed())
	}
	g.Expect(os.Symlink("sub", filepath.Join(dir, "link"))).To(Succeed())
	g.Expect(run()).To(MatchError(ContainSubstring("link")))
}
