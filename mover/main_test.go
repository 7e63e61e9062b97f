//go:build linux

package main

import (
	"os/exec"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

const module = "github.com/helm-remediator/helm-remediator"

// dependencies returns what the template prints for each package that is linked into a program.
func dependencies(g *WithT, program, template string) []string {
	out, err := exec.Command("go", "list", "-deps", "-f", template, program).Output()
	g.Expect(err).NotTo(HaveOccurred())
	return strings.Fields(string(out))
}

// The test lists what is allowed, so that it also catches a cloud's library that nobody has thought of.
func TestTheMoverLinksOnlyAFewSmallModules(t *testing.T) {
	g := NewWithT(t)
	g.Expect(dependencies(g, ".", "{{with .Module}}{{.Path}}{{end}}")).To(HaveEach(BeElementOf(
		module, "github.com/moby/sys/mountinfo", "golang.org/x/sync", "golang.org/x/sys")))
	g.Expect(dependencies(g, ".", "{{.ImportPath}}")).NotTo(ContainElement("net"), "the mover needs no network")
}

func TestTheControllerSharesOnlyTheProtocol(t *testing.T) {
	g := NewWithT(t)
	g.Expect(dependencies(g, module, "{{.ImportPath}}")).To(And(
		ContainElement(module+"/internal/mover"), Not(ContainElement(HavePrefix(module+"/mover")))))
}
