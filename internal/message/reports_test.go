package message

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"testing"

	. "github.com/onsi/gomega"
)

type report struct {
	ID       string
	Text     string
	Blockers []blocker
}

type blocker struct {
	Kind, Name string
	Fields     []string
}

// publicReports reads the model-labelled bug reports that are kept beside the repository, if they are there.
func publicReports(t *testing.T) (reports []report) {
	t.Helper()
	data, err := os.ReadFile("../../../shared/messages.jsonl")
	if errors.Is(err, fs.ErrNotExist) {
		t.Skip("no public reports beside the repository")
	}
	g := NewWithT(t)
	g.Expect(err).NotTo(HaveOccurred())
	for decoder := json.NewDecoder(bytes.NewReader(data)); decoder.More(); {
		var r report
		g.Expect(decoder.Decode(&r)).To(Succeed())
		reports = append(reports, r)
	}
	g.Expect(reports).NotTo(BeEmpty())
	return reports
}

func blockersIn(text string) []blocker {
	blockers := []blocker{}
	for _, r := range Parse(text) {
		if r.Immutable {
			blockers = append(blockers, blocker{r.Kind, r.Name, append([]string{}, r.Fields...)})
		}
	}
	return blockers
}

func TestPublicReports(t *testing.T) {
	for _, r := range publicReports(t) {
		t.Run(r.ID, func(t *testing.T) {
			NewWithT(t).Expect(blockersIn(r.Text)).To(Equal(r.Blockers))
		})
	}
}

func TestPublicReportsAtEveryWidth(t *testing.T) {
	for _, r := range publicReports(t) {
		t.Run(r.ID, func(t *testing.T) {
			for width := 20; width <= 140; width += 3 {
				NewWithT(t).Expect(blockersIn(breakLines(r.Text, width, "\n"))).To(Equal(r.Blockers), "width %d", width)
			}
		})
	}
}
