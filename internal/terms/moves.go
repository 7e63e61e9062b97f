package terms

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Move asks for the data of one claim to go to another claim in the same namespace.
type Move struct {
	Namespace string `json:"namespace"`
	From      string `json:"from"`
	To        string `json:"to"`
}

// Old returns the claim that has the data before the move.
func (m Move) Old() kube.Ref { return kube.Claims.In(m.Namespace).Named(m.From) }

// New returns the claim that has the data after the move.
func (m Move) New() kube.Ref { return kube.Claims.In(m.Namespace).Named(m.To) }

// Overlaps reports whether two moves have a claim in common, so that only one of them can be asked for.
func (m Move) Overlaps(other Move) bool {
	return m.Old() == other.Old() || m.Old() == other.New() || m.New() == other.Old() || m.New() == other.New()
}

func (m Move) String() string { return m.Namespace + "/" + m.From + "=" + m.To }

// FormatMoves is the reverse of ParseMoves.
func FormatMoves(namespace string, moves ...Move) string {
	var entries []string
	for _, m := range moves {
		entries = append(entries, strings.TrimPrefix(m.String(), namespace+"/"))
	}
	return strings.Join(entries, ", ")
}

// MaxMoves is the most entries that a list of moves may have.
const MaxMoves = 200

// ParseMoves reads a list such as "app-data=app, other/data=data-web-0". An entry without a namespace gets the given one.
// For each entry that it leaves out, it says why.
func ParseMoves(list, namespace string) (moves []Move, faults []string) {
	entries := strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == '\n' })
	if len(entries) > MaxMoves {
		return nil, []string{fmt.Sprintf("it has more than %d entries", MaxMoves)}
	}
	uses := map[kube.Ref]int{}
	for _, entry := range entries {
		from, to, _ := strings.Cut(entry, "=")
		m := Move{namespace, strings.TrimSpace(from), strings.TrimSpace(to)}
		if in, name, qualified := strings.Cut(m.From, "/"); qualified {
			m.Namespace, m.From = in, name
		}
		switch {
		case strings.TrimSpace(entry) == "" || slices.Contains(moves, m):
		case len(validation.IsDNS1123Label(m.Namespace))+len(validation.IsDNS1123Subdomain(m.From))+len(validation.IsDNS1123Subdomain(m.To)) > 0:
			faults = append(faults, fmt.Sprintf("%q is not the old and the new name of a claim, as in app-data=app", kube.Shorten(strings.TrimSpace(entry), 100)))
		default:
			moves = append(moves, m)
			uses[m.Old()]++
			uses[m.New()]++
		}
	}
	return slices.DeleteFunc(moves, func(m Move) bool {
		repeated := uses[m.Old()] > 1 || uses[m.New()] > 1
		if repeated {
			faults = append(faults, fmt.Sprintf("%q names a claim that is named twice", FormatMoves(namespace, m)))
		}
		return repeated
	}), faults
}
