package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/helm-remediator/helm-remediator/remediate/release"
)

// readManifest reads a file, or standard input for "-", as Unix or PowerShell wrote it.
func readManifest(in io.Reader, path string) (string, error) {
	source := "standard input"
	switch path {
	case "":
		return "", errors.New("--manifest needs a file, or - for standard input")
	case "-":
	default:
		file, err := os.Open(path)
		if err != nil {
			return "", err
		}
		defer func() { _ = file.Close() }()
		in, source = file, path
	}
	decoded := transform.NewReader(in, unicode.BOMOverride(encoding.Nop.NewDecoder()))
	data, err := io.ReadAll(io.LimitReader(decoded, release.MaxManifestSize+1))
	text := string(data)
	switch {
	case err != nil:
		return "", fmt.Errorf("reading %s: %w", source, err)
	case len(text) > release.MaxManifestSize:
		return "", fmt.Errorf("%s is too large: the limit for a manifest is %d MiB", source, release.MaxManifestSize>>20)
	case strings.TrimSpace(text) == "":
		return "", fmt.Errorf("%s is empty: see whether helm template failed", source)
	case strings.Contains(text, "\x00"):
		return "", fmt.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte order mark: pass the output of helm template, not a chart", source)
	}
	// Files that were joined keep their marks.
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\n\ufeff", "\n"), nil
}
