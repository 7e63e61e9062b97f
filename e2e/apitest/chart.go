package apitest

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
)

// Amend merges JSON into the newest revision's record, for what the stand-in does not store, such as the chart's templates.
func (r *Release) Amend(patch string) {
	r.t.Helper()
	newest := r.records()[0]
	text, err := json.Marshal(newest)
	must(r.t, err)
	text, err = jsonpatch.MergePatch(text, []byte(patch))
	must(r.t, err)
	var data bytes.Buffer
	zipped := gzip.NewWriter(&data)
	_, err = zipped.Write(text)
	must(r.t, errors.Join(err, zipped.Close()))
	Change(r.ns, r.secretOf(newest).Name, func(s *corev1.Secret) {
		s.Data["release"] = base64.StdEncoding.AppendEncode(nil, data.Bytes())
	})
}
