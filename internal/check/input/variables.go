package input

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/helm-remediator/helm-remediator/internal/kube"
)

var variable = regexp.MustCompile(`\$\{[A-Za-z_]\w*[^}"]*\}`)

// CheckVariables refuses what a Flux Kustomization would still fill in. Such a text is no variable if the cluster has it
// as it stands, or if it has come through flux build, which labels its output.
func (o Object) CheckVariables(applied any) error {
	const substitute = "kustomize.toolkit.fluxcd.io/substitute"
	if o.GetLabels()["kustomize.toolkit.fluxcd.io/name"] != "" || o.GetLabels()[substitute] == "disabled" || o.GetAnnotations()[substitute] == "disabled" {
		return nil
	}
	// What was decoded from JSON encodes again.
	written, _ := json.Marshal([]any{o.GetNamespace(), o.Object.Object["spec"], o.Object.Object["data"]})
	live, _ := json.Marshal(applied)
	for _, name := range variable.FindAllString(string(written), -1) {
		if !strings.Contains(string(live), name) {
			return fmt.Errorf("%s has the variable %s: pipe the output of flux build, which fills it in. If it is none, annotate the object with %s: disabled",
				o.Origin, kube.Shorten(name, 60), substitute)
		}
	}
	return nil
}
