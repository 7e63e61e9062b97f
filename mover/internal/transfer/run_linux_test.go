package transfer

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	protocol "github.com/helm-remediator/helm-remediator/internal/mover"
)

func TestBadOptionsAreReportedInBothPlacesAndUnderTheKubeletsLimit(t *testing.T) {
	t.Parallel()
	for says, flags := range map[string]protocol.Flags{
		"unknown pass":  {Pass: protocol.Pass(strings.Repeat("<", 5000)), ID: "one", StallTimeout: time.Second},
		"ID is empty":   {Pass: protocol.Warm, StallTimeout: time.Second},
		"stall timeout": {Pass: protocol.Warm, ID: "one"},
	} {
		g := NewWithT(t)
		opts := Options{Flags: flags}
		opts.ReportFile = filepath.Join(t.TempDir(), "report")
		var out bytes.Buffer
		g.Expect(Run(t.Context(), opts, &out)).NotTo(Succeed())
		g.Expect(os.ReadFile(opts.ReportFile)).To(Equal(out.Bytes()))
		g.Expect(out.Len()).To(BeNumerically("<", 4096))
		var report protocol.Report
		g.Expect(json.Unmarshal(out.Bytes(), &report)).To(Succeed())
		g.Expect(report.Error).To(ContainSubstring(says))
	}
}

func TestCancellationDoesNotWaitForAStuckPass(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	_, err := supervise(ctx, time.Hour, &meter{}, io.Discard, func(context.Context, *meter) (protocol.Report, error) {
		cancel()
		<-t.Context().Done()
		return protocol.Report{}, nil
	})
	NewWithT(t).Expect(err).To(MatchError(context.Canceled))
}
