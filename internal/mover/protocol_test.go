package mover

import (
	"testing"

	. "github.com/onsi/gomega"
)

func TestReadReport(t *testing.T) {
	for message, want := range map[string]Report{
		`{"pass":"final","id":"abc","files":3,"bytes":9,"copiedFiles":1}`: {Pass: Final, ID: "abc", Files: 3, Bytes: 9, CopiedFiles: 1},
		`{"pass":"final","id":"abc","files":0,"bytes":0,"error":"full"}`:  {Pass: Final, ID: "abc", Error: "full"},
		// Those of the first format, and of a later one.
		`{"files":3,"bytes":9}`:                {Files: 3, Bytes: 9},
		`{"files":3,"bytes":9,"unknown":true}`: {Files: 3, Bytes: 9},
	} {
		NewWithT(t).Expect(ReadReport(message, Final, "abc")).To(Equal(want), message)
	}
	for _, message := range []string{
		"", "panic: oh no", "null", "{}", "[]", `{"files":3}`, `{"files":3,"bytes":null}`, `{"files":"3","bytes":9}`, `{"files":3,"bytes":9`,
		`{"activity":"copying","work":1,"bytesDone":1,"bytesTotal":2}`,
		`{"pass":"warm","id":"abc","files":3,"bytes":9}`, `{"pass":"final","id":"other","files":3,"bytes":9}`,
	} {
		NewWithT(t).Expect(ReadReport(message, Final, "abc")).Error().To(MatchError(ErrNoReport), message)
	}
}
