package input

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestJSONKeepsItsValuesWhateverItsEscapes(t *testing.T) {
	const text = `{"apiVersion": "v1", "kind": "ConfigMap", "values": {"url": "a\/b", "name": "caf\u00e9 \ud83d\ude00\u0085",
		"word": "on", "time": "1:30", "date": "2024-01-02", "digits": "010", "big": 9007199254740993, "lines": " a\n---\nb\n"}}`
	g := NewWithT(t)
	objects, err := Read(strings.NewReader(text+text), []string{Stdin}, "flux")
	g.Expect(objects, err).To(HaveLen(2))
	g.Expect(objects[1].Object.Object["values"]).To(Equal(map[string]any{
		"url": "a/b", "name": "café 😀\u0085", "word": "on", "time": "1:30", "date": "2024-01-02", "digits": "010", "big": int64(9007199254740993), "lines": " a\n---\nb\n",
	}))
}

func TestAMistypedHelmReleaseIsNotPassedOver(t *testing.T) {
	g := NewWithT(t)
	objects, err := Read(strings.NewReader("{apiVersion: helm.toolkit.fluxcd.io/v2, kind: helmrelease, metadata: {name: shop}}"), []string{Stdin}, "flux")
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(Merge(nil, objects)).Error().To(MatchError(ContainSubstring(`the kind "helmrelease", which Flux does not know`)))
}
