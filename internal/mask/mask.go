// Package mask takes the values of Secrets out of everything that the program prints or stores. It makes no requests.
package mask

import (
	"encoding/base64"
	"maps"
	"net/url"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"
)

// Hidden is shown in place of a Secret's value.
const Hidden = "(hidden)"

// Mask knows the values that one release has from Secrets. A nil Mask hides nothing. It is not for concurrent use.
type Mask struct {
	// Blind is set if some Secrets could not be read. The Mask then hides everything that might be such a value.
	Blind bool

	// needles are the values to search for, in each of their spellings, as fold returns them.
	needles  map[string]bool
	haystack *haystack
	// sets are further values, by the names under which they were included.
	sets map[string]*Set
	// added are the values that have their needles, because a chart may look up one large Secret again and again.
	added map[string]bool
	// names stay readable in a text, whatever a Secret holds.
	names map[string]bool
	// published are texts that users have seen already, so a Blind mask does not hide them.
	published map[string]bool
	// done caches results, because the same status is saved again and again.
	done map[placed]string
}

const (
	// shortest is the minimum length of a value to hide. A shorter one would match all over any text.
	shortest = 4
	// longest is the length above which a value counts as a file, and is searched for in fewer spellings.
	longest = 512
)

var (
	// public matches the values that give nothing away: sizes, and the few choices that the API offers for a field.
	public = regexp.MustCompile(`^(true|false|null|None|Read(Write|Only)(Once|Many)(Pod)?|Filesystem|Block|Retain|Delete|Immediate|WaitForFirstConsumer|` +
		`ClusterIP|NodePort|LoadBalancer|ExternalName|IPv[46]|SCTP|Recreate|RollingUpdate|OnDelete|OrderedReady|Parallel|Always|Never|OnFailure|IfNotPresent|` +
		`Opaque|Secret|ConfigMap|Service|Deployment|StatefulSet|DaemonSet|PersistentVolumeClaim|\d{1,4}(\.\d)?[KMGTP]i?)$`)
	// word matches a value that could equally be an ordinary word of a sentence or a schema.
	word    = regexp.MustCompile(`^(\pL{1,11}|\d{1,5})$`)
	pemLine = regexp.MustCompile(`^([a-zA-Z0-9+/]{64,}|-----[A-Z ]+-----)$`)
	alnum   = regexp.MustCompile(`[\pL\d]+`)
)

// Merge adds all that another Mask knows.
func (m *Mask) Merge(other *Mask) {
	if m.needles == nil {
		m.needles = map[string]bool{}
	}
	if m.names == nil {
		m.names = map[string]bool{}
	}
	maps.Copy(m.needles, other.needles)
	maps.Copy(m.names, other.names)
	for name, set := range other.sets {
		m.Include(name, set)
	}
	m.Blind, m.haystack, m.done = m.Blind || other.Blind, nil, nil
}

// Add adds values to those that the Mask hides.
func (m *Mask) Add(values ...string) {
	for _, value := range values {
		if m.added[value] || !m.addWhole(value) {
			continue
		}
		if m.added == nil {
			m.added = map[string]bool{}
		}
		m.added[value] = true
		// A chart may use only a part of a file or a URL, so the parts are hidden too.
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
			// The lines of a key or a certificate need no entry of their own, since they are found as parts of the whole.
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

// addWhole adds a value without splitting it. It reports false for a value that is too short or too common to hide.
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
		// After a backslash, the value's first letter may be read as an escape.
		spellings = append(spellings, strings.ToUpper(trimmed), strings.ToLower(trimmed), `\`+trimmed)
	}
	// Inside a longer text, a value has three base64 encodings, depending on its offset.
	// The ends are left off, since they depend on the neighbouring bytes.
	for skip := range 3 {
		if groups := trimmed[skip:][:(len(trimmed)-skip)/3*3]; len(groups) >= 6 {
			spellings = append(spellings, base64.StdEncoding.EncodeToString([]byte(groups)))
		}
	}
	for _, spelling := range spellings {
		if needle := fold(spelling).text; needle != "" && !m.needles[needle] {
			m.needles[needle], m.haystack, m.done = true, nil, nil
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

// quoting matches the start of the part of an error in which the server, a webhook or a template repeats its input.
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

// Value masks the value of a field. Unless the field holds names, a password is hidden even if an object has the same name.
func (m *Mask) Value(field, text string) string {
	switch {
	case m == nil:
		return text
	case m.Blind && !public.MatchString(text) && !m.published[text]:
		return Hidden
	}
	return m.replace(text, placeOf(field))
}

// Shows reports whether a field holds one of the values that were added to the Mask.
func (m *Mask) Shows(field, text string) bool { return m.replace(text, placeOf(field)) != text }

func placeOf(field string) place {
	if naming.MatchString(field) {
		return inText
	}
	return inValue
}

// naming matches the paths of fields that name or select objects.
var naming = regexp.MustCompile(`(?i)(name|namespace|kind|apiVersion|ref|templates)$|selector|labels`)

// Key masks a key or a path. It keeps a plain word even if a Secret holds it, since there the word comes from the schema.
func (m *Mask) Key(text string) string {
	if m == nil {
		return text
	}
	return m.replace(text, inKey)
}

// Error masks an error's text. The result still wraps the error.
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
