package release

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
)

// generators are the template functions that make up a new secret at each render.
var generators = regexp.MustCompile(`\b(rand(Alpha|AlphaNum|Ascii|Bytes|Int|Numeric)|shuffle|uuidv4|gen(PrivateKey|CA|SelfSignedCert|SignedCert)(WithKey)?)\b`)

// Generates reports whether the chart may make up values. One with subcharts may, since Helm does not store those.
// Given is the text of the chart and its values, in which what it has not made up can be found.
// Nothing is known of a manifest that the user has rendered.
func (t *Target) Generates() (given []byte, generates bool) {
	var stored struct {
		Config json.RawMessage
		Chart  struct {
			Metadata         struct{ Dependencies []any }
			Values           json.RawMessage
			Templates, Files []struct{ Data []byte }
		}
	}
	if t.Description == "" && t.ref.Proposed == "" || t.source == nil || decode(t.source.secret.Data["release"], &stored) != nil {
		return nil, false
	}
	texts := [][]byte{stored.Config, stored.Chart.Values, []byte(t.ref.PostRenderers), []byte(t.ref.Proposed)}
	for _, file := range slices.Concat(stored.Chart.Templates, stored.Chart.Files) {
		texts = append(texts, file.Data)
	}
	given = bytes.Join(texts, []byte("\n"))
	chart := given
	if t.ref.Proposed != "" {
		chart = []byte(t.ref.Proposed)
	}
	return given, len(stored.Chart.Metadata.Dependencies) > 0 || generators.Match(chart)
}
