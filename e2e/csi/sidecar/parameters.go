package sidecar

import (
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
)

const reserved = "csi.storage.k8s.io/"

// The parameters of a class that are not for the driver. Those of a Secret end in -name and -namespace.
const (
	FSType            = reserved + "fstype"
	ProvisionerSecret = reserved + "provisioner-secret"
	NodeStageSecret   = reserved + "node-stage-secret"
)

// resolve fills in ${pv.name}, ${pvc.name}, ${pvc.namespace} and ${pvc.annotations['KEY']}. The real provisioner
// does so only in the names of Secrets, and drivers do the rest, each in a syntax of its own.
func resolve(parameters map[string]string, claim *corev1.PersistentVolumeClaim, volume string) (resolved map[string]string, err error) {
	values := map[string]string{"pv.name": volume, "pvc.name": claim.Name, "pvc.namespace": claim.Namespace}
	for key, value := range claim.Annotations {
		values["pvc.annotations['"+key+"']"] = value
	}
	resolved = map[string]string{}
	for key, template := range parameters {
		resolved[key] = os.Expand(template, func(token string) string {
			value, known := values[token]
			if !known {
				err = errors.Join(err, fmt.Errorf("parameter %s: the claim has no %s", key, token))
			}
			return value
		})
	}
	return resolved, err
}

func secretRef(parameters map[string]string, secret string) *corev1.SecretReference {
	if parameters[secret+"-name"] == "" {
		return nil
	}
	return &corev1.SecretReference{Name: parameters[secret+"-name"], Namespace: parameters[secret+"-namespace"]}
}
