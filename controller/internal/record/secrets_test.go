package record

import (
	"math/rand/v2"
	"testing"

	. "github.com/onsi/gomega"
)

func TestWhatASecretCannotHoldIsRefused(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	_, err := encode(noise)
	NewWithT(t).Expect(err).To(MatchError(ContainSubstring("a Secret holds 1024")))
}
