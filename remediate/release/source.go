package release

import (
	"bytes"
	"encoding/json"
	"slices"
)

// Mentions reports whether a text stands in the chart's files, the values or the post-renderers, or may do so.
// Helm stores no subchart.
func (t *Target) Mentions(text string) bool {
	var stored struct {
		Config json.RawMessage
		Chart  struct {
			Values           json.RawMessage
			Templates, Files []struct{ Data []byte }
		}
	}
	if t.source == nil || decode(t.source.secret.Data["release"], &stored) != nil {
		return true
	}
	texts := [][]byte{stored.Config, stored.Chart.Values, []byte(t.ref.PostRenderers), []byte(t.ref.Proposed)}
	for _, file := range slices.Concat(stored.Chart.Templates, stored.Chart.Files) {
		texts = append(texts, file.Data)
	}
	return slices.ContainsFunc(texts, func(in []byte) bool { return bytes.Contains(in, []byte(text)) })
}
