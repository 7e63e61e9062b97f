package release

import (
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// MaxStoredSize is the most that the Secret with Helm's record of a revision may hold.
const MaxStoredSize = 1 << 20

// Record is what Helm stores of a revision, besides the rendered objects.
type Record struct {
	// Files are the chart's templates and other files by name. Helm does not store those of subcharts.
	Files            map[string][]byte
	Defaults, Values map[string]any
}

// Share is the room that one file or object takes in Helm's Secret.
type Share struct {
	Name string
	Size int
}

// Measure estimates how many bytes Helm's Secret would hold, and returns what takes the room, the largest first.
// It returns 0 for a record that would be well within the limit even without compression.
func (r Record) Measure(objects []*kube.Object) (size int, shares []Share) {
	var names []string
	var texts [][]byte
	add := func(name string, value any) {
		// Encoding cannot fail, because each value is text or was decoded from JSON.
		text, _ := json.Marshal(value)
		names, texts, size = append(names, name), append(texts, text), size+len(text)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Files)) {
		add("the chart's file "+name, map[string]any{"name": name, "data": r.Files[name]})
	}
	add("the chart's default values", r.Defaults)
	add("the release's values", r.Values)
	// YAML is slow to write, and most releases are too small to need it.
	plain := size
	for _, obj := range objects {
		plain += len(kube.JSON(obj.Object))
	}
	if plain < MaxStoredSize/2 {
		return 0, nil
	}
	for _, obj := range objects {
		text, _ := yaml.Marshal(obj.Object)
		add(kube.RefTo(obj).String(), string(text))
	}
	var written counter
	// The level is Helm's, and is valid.
	compressor, _ := gzip.NewWriterLevel(&written, gzip.BestCompression)
	for _, text := range texts {
		_, _ = compressor.Write(text)
	}
	_ = compressor.Close()
	size = written.encoded()
	if size < MaxStoredSize*9/10 {
		return size, nil
	}
	for i, text := range texts {
		written = 0
		compressor.Reset(&written)
		_, _ = compressor.Write(text)
		_ = compressor.Close()
		shares = append(shares, Share{names[i], written.encoded()})
	}
	slices.SortStableFunc(shares, func(a, b Share) int { return cmp.Compare(b.Size, a.Size) })
	return size, shares
}

// counter is a writer that only counts bytes.
type counter int

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

func (c *counter) encoded() int { return base64.StdEncoding.EncodedLen(int(*c)) }
