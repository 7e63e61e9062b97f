package mover

import (
	"io"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
)

func TestTheMoverReadsWhatTheControllerPasses(t *testing.T) {
	for _, sent := range []Flags{
		{Pass: Warm, ID: "abc", StallTimeout: time.Minute},
		{Pass: Final, ID: "abc", StallTimeout: time.Second, Block: true, Epoch: 2, Accept: Losses()},
	} {
		want := sent
		want.Source, want.Target, want.ReportFile = "/source", "/target", "/dev/termination-log"
		NewWithT(t).Expect(ParseFlags(sent.Args(), io.Discard)).To(Equal(want))
	}
}

func TestWrongArgumentsAreNamed(t *testing.T) {
	g := NewWithT(t)
	for args, cause := range map[string]string{
		"":                       "must name the pass",
		"--id=abc warm":          "must name the pass",
		"mover warm --id=abc":    `unexpected argument "warm"`,
		"warm --fast":            "-fast",
		"warm --stall-timeout=x": "-stall-timeout",
	} {
		var usage strings.Builder
		g.Expect(ParseFlags(strings.Fields(args), &usage)).Error().To(MatchError(ContainSubstring(cause)), args)
		g.Expect(usage.String()).To(And(HavePrefix("Usage: helm-remediator-mover "), ContainSubstring("-accept-loss")))
	}
}
