package release

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	utiljson "k8s.io/apimachinery/pkg/util/json"
)

var documentEnd = regexp.MustCompile(`(?m)^\.\.\.(\s|$)`)

// Normalise returns a user's stream of YAML or JSON as Helm would store it. It fails rather than return only a part.
// Its errors never quote the text, which holds Secrets.
func Normalise(text string) (string, error) {
	if values, ok := jsonStream(text); ok {
		return strings.Join(values, "\n---\n"), nil
	}
	// The library follows YAML 1.1, in which the end of one document does not begin the next.
	decoder := yaml.NewDecoder(strings.NewReader(documentEnd.ReplaceAllString(text, "---$1")))
	var all strings.Builder
	for number := 1; ; number++ {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all.String(), nil
		} else if err != nil {
			return "", UnusableError(fmt.Sprintf("document %d is not valid YAML%s. Indent with spaces, and separate documents with ---", number, lineOf(err)))
		}
		if line := secondKind(document.Content[0]); line > 0 {
			return "", UnusableError(fmt.Sprintf("document %d has a second kind on line %d: put --- between the objects", number, line))
		}
		alone, err := yaml.Marshal(&document)
		if err != nil {
			return "", UnusableError(fmt.Sprintf("document %d is not valid YAML", number))
		}
		all.WriteString(string(alone) + "---\n")
	}
}

func jsonStream(text string) (values []string, ok bool) {
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return values, errors.Is(err, io.EOF)
		}
		// A YAML parser refuses some of JSON's escapes, such as \/ and surrogate pairs, so each value is written again as YAML.
		var decoded any
		if utiljson.Unmarshal(value, &decoded) != nil {
			return nil, false
		}
		// Encoding cannot fail, because the value was decoded from JSON.
		document, _ := yaml.Marshal(decoded)
		values = append(values, string(document))
	}
}

var lineNumber = regexp.MustCompile(`^yaml:( line \d+)`)

func lineOf(err error) string {
	if match := lineNumber.FindStringSubmatch(err.Error()); match != nil {
		return ", near" + match[1]
	}
	return ""
}

// secondKind returns the line of a document's second kind, or 0. That shows two files joined without a separator.
func secondKind(root *yaml.Node) int {
	for i, seen := 0, false; root.Kind == yaml.MappingNode && i < len(root.Content); i += 2 {
		if key := root.Content[i]; key.Value == "kind" {
			if seen {
				return key.Line
			}
			seen = true
		}
	}
	return 0
}

// ExpandedSize returns how large a document is with its aliases written out. It stops counting past MaxManifestSize.
func ExpandedSize(document []byte) int {
	var root yaml.Node
	if !bytes.Contains(document, []byte("*")) || !bytes.Contains(document, []byte("&")) || yaml.Unmarshal(document, &root) != nil {
		return len(document)
	}
	anchored := map[*yaml.Node]int{}
	var measure func(*yaml.Node) int
	measure = func(node *yaml.Node) int {
		if node.Alias != nil {
			return anchored[node.Alias]
		}
		size := len(node.Value) + 1
		for _, child := range node.Content {
			size = min(size+measure(child), MaxManifestSize+1)
		}
		if node.Anchor != "" {
			anchored[node] = size
		}
		return size
	}
	return measure(&root)
}
