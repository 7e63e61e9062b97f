package input

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// ciphertext begins each value that SOPS has encrypted.
const ciphertext = "ENC[AES256_GCM"

// HasCiphertext recognises a file of SOPS, of any kind, and an object that is generated from one.
func HasCiphertext(obj *kube.Object) bool {
	return obj.Object["sops"] != nil || dataHas(obj, ciphertext) || strings.Contains(kube.JSON(obj.Object["spec"]), `"`+ciphertext)
}

// IsEncrypted is HasCiphertext for a file, in which `flux build` or this program may also have masked the data.
func IsEncrypted(obj *kube.Object) bool {
	return HasCiphertext(obj) || dataHas(obj, mask.Hidden, "**SOPS**")
}

func dataHas(obj *kube.Object, marks ...string) bool {
	for _, field := range []string{"data", "stringData"} {
		values, _ := obj.Object[field].(map[string]any)
		for _, value := range values {
			text := fmt.Sprint(value)
			if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
				text = string(decoded)
			}
			if slices.ContainsFunc(marks, func(mark string) bool { return strings.Contains(text, mark) }) {
				return true
			}
		}
	}
	return false
}
