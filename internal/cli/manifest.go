package cli

import (
	"errors"
	"io"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/check/input"
)

func readManifest(in io.Reader, path string) (string, error) {
	if path == "" {
		return "", errors.New("--manifest needs a file, or - for standard input")
	}
	text, err := input.Text(in, path)
	if err == nil && strings.TrimSpace(text) == "" {
		err = errors.New(input.OriginOf(path) + " is empty: see whether helm template failed")
	}
	return text, err
}
