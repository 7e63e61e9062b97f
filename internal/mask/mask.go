// Package mask takes the values of Secrets out of all that leaves the program. It is pure.
package mask

import (
	"encoding/base64"
	"net/url"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"
)

// Hidden stands for a Secret's value.
const Hidden = "(hidden)"

// Mask knows the values that one release has from Secrets. A nil Mask hides nothing. It is not for concurrent use.
type Mask struct {
	// Blind is set where some values could not be learnt, so that whatever may be one is hidden.
	Blind bool

	// needles are the values in each of their spellings, folded.
	needles  map[string]bool
	haystack haystack
	// names stay readable in a text, whatever a Secret holds.
	names map[string]bool
	// published are texts that have been out before, so that Blind leaves them.
	published map[string]bool
	// done spares the work for a status that is saved again and again.
	done map[placed]string
}

const (
	// shortest is the length below which a value would match all over any text.
	shortest = 4
	// longest is the length above which a value is a file, and is not kept in every spelling.
	longest = 512
)

var (
	// public are the values that tell nothing, since the API offers only a few to choose from, and sizes.
	public = regexp.MustCompile(`^(true|false|null|None|Read(Write|Only)(Once|Many)(Pod)?|Filesystem|Block|Retain|Delete|Immediate|WaitForFirstConsumer|` +
		`ClusterIP|NodePort|LoadBalancer|ExternalName|IPv[46]|SCTP|Recreate|RollingUpdate|OnDelete|OrderedReady|Parallel|Always|Never|OnFailure|IfNotPresent|` +
		`Opaque|Secret|ConfigMap|Service|Deployment|StatefulSet|DaemonSet|PersistentVolumeClaim|\d{1,4}(\.\d)?[KMGTP]i?)$`)
	// word is what may as well be part of a sentence or a schema.
	word    = regexp.MustCompile(`^(\pL{1,11}|\d{1,5})$`)
	pemLine = regexp.MustCompile(`^([a-zA-Z0-9+/]{64,}|-----[A-Z ]+-----)$`)
	alnum   = regexp.MustCompile(`[\pL\d]+`)
)

// Add learns values.
func (m *Mask) Add(values ...string) {
	for _, value := range values {
		if !m.addWhole(value) {
			continue
		}
		// A chart may take a file or an address apart.
		var file map[string]any
		parts := strings.Split(value, "\n")
		if strings.Contains(value, ":") && yaml.Unmarshal([]byte(value), &file) == nil {
			parts = nil
			for _, text := range Leaves(file) {
				parts = append(parts, strings.Split(text, "\n")...)
			}
		}
		if address, err := url.Parse(strings.TrimSpace(value)); err == nil {
			password, _ := address.User.Password()
			m.addWhole(password)
		}
		for _, part := range parts {
			// The lines of a key or a certificate are found as parts of the whole.
			if (len(alnum.FindAllString(part, 2)) > 1 || !word.MatchString(alnum.FindString(part))) && !pemLine.MatchString(part) {
				m.addWhole(part)
			}
		}
		for _, part := range alnum.FindAllString(value, -1) {
			if len(part) >= 7 && len(part) < window && isMixed(part) {
				m.addWhole(part)
			}
		}
	}
}

// addWhole reports whether the value is one to hide.
func (m *Mask) addWhole(value string) bool {
	trimmed := strings.TrimSpace(value)
	folded := fold(trimmed).text
	if len(trimmed) < shortest || len(folded) < 2 || public.MatchString(trimmed) || trimmed == Hidden {
		return false
	}
	if m.needles == nil {
		m.needles = map[string]bool{}
	}
	spellings := []string{trimmed, url.QueryEscape(trimmed), url.PathEscape(trimmed), base64.StdEncoding.EncodeToString([]byte(value))}
	if len(trimmed) > longest {
		spellings = []string{trimmed}
	} else if !word.MatchString(trimmed) {
		// After a backslash, its first letter may read as an escape.
		spellings = append(spellings, strings.ToUpper(trimmed), strings.ToLower(trimmed), `\`+trimmed)
	}
	// Inside a longer text, a value has three encodings. Their ends depend on its neighbours.
	for skip := range 3 {
		if groups := trimmed[skip:][:(len(trimmed)-skip)/3*3]; len(groups) >= 6 {
			spellings = append(spellings, base64.StdEncoding.EncodeToString([]byte(groups)))
		}
	}
	for _, spelling := range spellings {
		if needle := fold(spelling).text; needle != "" && !m.needles[needle] {
			m.needles[needle], m.haystack, m.done = true, haystack{}, nil
		}
	}
	return true
}

// KeepNames keeps names readable in texts. Whoever may list the objects sees them anyway.
func (m *Mask) KeepNames(names ...string) {
	if m == nil {
		return
	}
	if m.names == nil {
		m.names = map[string]bool{}
	}
	for _, name := range names {
		if m.names[name] {
			continue
		}
		m.names[name], m.done = true, nil
		if !strings.Contains(name, " ") {
			for _, part := range alnum.FindAllString(name, -1) {
				m.names[part] = true
			}
		}
	}
}

// quoting begins the part of an error in which the server, a webhook or a template repeats its input.
var quoting = regexp.MustCompile(`\w value: |Not found: |denied (the )?request: |execution error at |error calling |\{|@@`)

// Text masks a sentence or an error, even one that has been quoted, wrapped or shortened.
func (m *Mask) Text(text string) string {
	if m == nil {
		return text
	}
	if at := quoting.FindStringIndex(text); m.Blind && at != nil && !m.published[text] {
		text = text[:at[1]] + Hidden
	}
	return m.replace(text, inText)
}

// Value masks what a field holds. There, a password is hidden even if an object has the same name.
func (m *Mask) Value(field, text string) string {
	switch {
	case m == nil:
		return text
	case m.Blind && !public.MatchString(text) && !m.published[text]:
		return Hidden
	}
	return m.replace(text, placeOf(field))
}

// Shows reports whether a field holds a value that has been learnt.
func (m *Mask) Shows(field, text string) bool { return m.replace(text, placeOf(field)) != text }

func placeOf(field string) place {
	if naming.MatchString(field) {
		return inText
	}
	return inValue
}

// naming matches the paths of fields that name or select objects.
var naming = regexp.MustCompile(`(?i)(name|namespace|kind|apiVersion|ref|templates)$|selector|labels`)

// Key masks a key or a path. A plain word there is the schema's, whatever a Secret holds.
func (m *Mask) Key(text string) string {
	if m == nil {
		return text
	}
	return m.replace(text, inKey)
}

// Error masks an error's words, and keeps its type.
func (m *Mask) Error(err error) error {
	if err == nil {
		return nil
	}
	if text := m.Text(err.Error()); text != err.Error() {
		return maskedError{text, err}
	}
	return err
}

type maskedError struct {
	text  string
	cause error
}

func (e maskedError) Error() string { return e.text }
func (e maskedError) Unwrap() error { return e.cause }
