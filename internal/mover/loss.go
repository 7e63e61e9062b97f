package mover

// Loss is something about files that a target may be unable to keep.
type Loss string

// The losses are spelled as users write them in the annotation.
const (
	LoseXattrs       Loss = "xattrs"
	LoseACLs         Loss = "acls"
	LoseOwners       Loss = "owners"
	LoseModes        Loss = "modes"
	LoseHardLinks    Loss = "hard-links"
	LoseSymlinks     Loss = "symlinks"
	LoseSpecialFiles Loss = "special-files"
)

// Losses returns every loss.
func Losses() []Loss {
	return []Loss{LoseXattrs, LoseACLs, LoseOwners, LoseModes, LoseHardLinks, LoseSymlinks, LoseSpecialFiles}
}

// Words returns losses as a list for a flag or a message.
func Words(losses []Loss) (words []string) {
	for _, loss := range losses {
		words = append(words, string(loss))
	}
	return words
}
