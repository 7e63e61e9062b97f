package charts

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// Each topic is a process of its own, and the last one's namespaces may still be going.
var firstPort, ports = int32(time.Now().Unix() % 27 * 100), atomic.Int32{}

// NodePort returns one that no other test asks for.
func NodePort() string { return fmt.Sprint(30000 + (firstPort+ports.Add(1))%2700) }

// Exposed is a Service with a node port.
func Exposed(name, nodePort string) string {
	return Edited(Service(name, "type: NodePort"), "port: 80", "port: 80, nodePort: "+nodePort)
}

// Widgets defines a kind in a group of the namespace's own. Its last version is stored, and its zone is immutable.
func Widgets(namespace string, versions ...string) string {
	var all []string
	for i, version := range versions {
		all = append(all, fmt.Sprintf("{name: %s, served: true, storage: %v, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, "+
			"properties: {zone: {type: string}}, x-kubernetes-validations: [{rule: self.zone == oldSelf.zone}]}}}}}", version, i == len(versions)-1))
	}
	return fmt.Sprintf("apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: widgets.%s.example.com}\n"+
		"spec: {group: %[1]s.example.com, scope: Namespaced, names: {plural: widgets, kind: Widget}, versions: [%s]}\n", namespace, strings.Join(all, ", "))
}

// Widget is one of those, named "w".
func Widget(namespace, version, zone string) string {
	return fmt.Sprintf("apiVersion: %s.example.com/%s\nkind: Widget\nmetadata: {name: w}\nspec: {zone: %s}\n", namespace, version, zone)
}
