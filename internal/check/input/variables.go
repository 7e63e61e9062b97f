package input

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

var variable = regexp.MustCompile(`\$\{[A-Za-z_]\w*[^}"]*\}`)

// IsUnbuilt reports whether an object is a file that a Flux Kustomization may still change. flux build labels its output.
func (o Object) IsUnbuilt() bool { return o.IsFile && o.GetLabels()[kube.KustomizationNameLabel] == "" }

// CheckVariables refuses a ${variable} that a Flux Kustomization would still substitute. Such a text is not a variable if the
// cluster has it unchanged.
func (o Object) CheckVariables(applied any) error {
	const substitute = "kustomize.toolkit.fluxcd.io/substitute"
	if !o.IsUnbuilt() || o.GetLabels()[substitute] == "disabled" || o.GetAnnotations()[substitute] == "disabled" {
		return nil
	}
	// Encoding cannot fail, because the value was decoded from JSON.
	written, _ := json.Marshal([]any{o.GetNamespace(), o.Object.Object["spec"], o.Object.Object["data"]})
	live, _ := json.Marshal(applied)
	for _, name := range variable.FindAllString(string(written), -1) {
		if !strings.Contains(string(live), name) {
			return fmt.Errorf("%s has the variable %s: use --checkout, or pipe the output of flux build. If it is not a variable, annotate the object with %s: disabled",
				o.Origin, kube.Shorten(name, 60), substitute)
		}
	}
	return nil
}
