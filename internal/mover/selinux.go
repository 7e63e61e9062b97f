package mover

import (
	"regexp"
	"strings"
)

// SELinux is what a mover has seen of SELinux. It is zero on a node that does not use it.
type SELinux struct {
	// Own is the label of the mover's process.
	Own Label `json:"own,omitempty"`
	// Denied is set if the pass has failed, and the mover may not open the source's top directory or an entry of it.
	Denied bool `json:"denied,omitempty"`
	// Below is set if that is an entry, whose label differs from the top directory's.
	Below bool `json:"below,omitempty"`
	// Source is the label of what the mover may not open, if it may see that.
	Source Label `json:"source,omitempty"`
}

// Label is an SELinux label, such as system_u:system_r:container_t:s0:c1,c2.
type Label string

var labelForm = regexp.MustCompile(`^([\w.]{1,40}:){3}s\d[\w.,:-]{0,40}$`)

// ParseLabel returns the label that the kernel has given, or "" for anything else, such as an AppArmor profile.
func ParseLabel(raw []byte) Label {
	if text := strings.TrimRight(string(raw), "\x00\n"); labelForm.MatchString(text) {
		return Label(text)
	}
	return ""
}

// Level returns the label's last part, such as s0:c1,c2.
func (l Label) Level() string {
	if parts := strings.SplitN(string(l), ":", 4); len(parts) == 4 {
		return parts[3]
	}
	return ""
}
