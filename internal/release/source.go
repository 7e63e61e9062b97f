package release

import (
	"bytes"
	"encoding/json"
	"slices"
)

// Mentions reports whether a text occurs in the chart's files, the values or the post-renderers.
// It also reports true if those cannot be read. It does not see subcharts, which Helm does not store.
func (t *Target) Mentions(text string) bool {
	given, _, known := t.given()
	return !known || bytes.Contains(given, []byte(text))
}

// given returns the text of the chart's files, the values and the post-renderers, and whether the chart has subcharts.
func (t *Target) given() (text []byte, subcharts, known bool) {
	var stored struct {
		Config json.RawMessage
		Chart  struct {
			Metadata         struct{ Dependencies []any }
			Values           json.RawMessage
			Templates, Files []struct{ Data []byte }
		}
	}
	if t.source == nil || t.source.decode(&stored) != nil {
		return nil, false, false
	}
	texts := [][]byte{stored.Config, stored.Chart.Values, []byte(t.ref.PostRenderers), []byte(t.ref.Proposed)}
	for _, file := range slices.Concat(stored.Chart.Templates, stored.Chart.Files) {
		texts = append(texts, file.Data)
	}
	return bytes.Join(texts, []byte("\n")), len(stored.Chart.Metadata.Dependencies) > 0, true
}
