package cli

import (
	"os"
	"reflect"
	"testing"

	. "github.com/onsi/gomega"
)

// The linker ignores an -X flag that names no variable, so a release would get no version.
func TestBuildsSetTheVersionInThisPackage(t *testing.T) {
	variable := "-X " + reflect.TypeFor[versionDocument]().PkgPath() + ".version="
	for _, recipe := range []string{"../../.goreleaser.yaml", "../../Dockerfile"} {
		NewWithT(t).Expect(os.ReadFile(recipe)).To(ContainSubstring(variable), recipe)
	}
}
