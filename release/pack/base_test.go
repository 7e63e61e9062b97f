package pack

import (
	"bytes"
	"crypto/x509"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"
)

// make test-unit installs these packages.
var debian = filepath.Join("..", "..", ".tools", "image-"+runtime.GOARCH)

func TestBase(t *testing.T) {
	g := NewWithT(t)
	files, err := Base(debian)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(files.Paths()).To(ContainElements("usr/local/bin/rsync", "etc/os-release", "var/lib/dpkg/status.d/libc6", "usr/share/doc/rsync/copyright"))
	g.Expect(x509.NewCertPool().AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"].Data)).To(BeTrue())

	for name, file := range files {
		if !file.Executable {
			continue
		}
		object, err := elf.NewFile(bytes.NewReader(file.Data))
		g.Expect(err).NotTo(HaveOccurred())
		needed, err := object.ImportedLibraries()
		g.Expect(err).NotTo(HaveOccurred())
		for _, library := range needed {
			g.Expect(files.Paths()).To(ContainElement(HaveSuffix("/"+library)), "for %s", name)
		}
	}
}

func TestMissingLibraryIsNamed(t *testing.T) {
	g := NewWithT(t)
	rsync, err := os.ReadFile(filepath.Join(debian, "usr", "bin", "rsync"))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(Files{}.AddProgram("rsync", rsync, fstest.MapFS{})).To(MatchError(MatchRegexp(`of rsync: lib\S+ is missing`)))
}
