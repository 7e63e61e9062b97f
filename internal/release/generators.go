package release

import (
	"regexp"
)

// generators are the template functions that make up a new secret at each render.
var generators = regexp.MustCompile(`\b(rand(Alpha|AlphaNum|Ascii|Bytes|Int|Numeric)|shuffle|uuidv4|gen(PrivateKey|CA|SelfSignedCert|SignedCert)(WithKey)?)\b`)

// Generates reports whether the chart may generate random values. A chart with subcharts may, since Helm does not store those.
// Given is the text of the chart and its values, which holds every value that is not generated.
// For a manifest that the user has rendered, Generates reports false.
func (t *Target) Generates() (given []byte, generates bool) {
	given, subcharts, known := t.given()
	if t.Description == "" && t.ref.Proposed == "" || !known {
		return nil, false
	}
	chart := given
	if t.ref.Proposed != "" {
		chart = []byte(t.ref.Proposed)
	}
	return given, subcharts || generators.Match(chart)
}
