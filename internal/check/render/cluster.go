package render

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/helm-remediator/helm-remediator/internal/mask"
)

// Capabilities is what a cluster serves.
type Capabilities struct {
	version     version.Info
	apiVersions []string
}

// Discover asks a cluster what it serves. It leaves out an aggregated API that is down, as Helm does.
func Discover(config *rest.Config) (Capabilities, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return Capabilities{}, err
	}
	server, err := client.ServerVersion()
	if err != nil {
		return Capabilities{}, err
	}
	_, lists, err := client.ServerGroupsAndResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return Capabilities{}, err
	}
	c := Capabilities{version: *server}
	for _, list := range lists {
		c.apiVersions = append(c.apiVersions, list.GroupVersion)
		for _, resource := range list.APIResources {
			c.apiVersions = append(c.apiVersions, list.GroupVersion+"/"+resource.Kind)
		}
	}
	return c, nil
}

// Cluster answers a chart's questions about capabilities and live objects.
type Cluster struct {
	Capabilities
	Mapper meta.RESTMapper
	Client dynamic.Interface
	// Secrets learns the values of the Secrets that the chart looks up.
	Secrets *mask.Mask
}

// GetClientFor serves Helm's template function lookup.
func (c *Cluster) GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	wanted := schema.FromAPIVersionAndKind(apiVersion, kind)
	mapping, err := c.Mapper.RESTMapping(wanted.GroupKind(), wanted.Version)
	if meta.IsNoMatchError(err) && slices.Contains(c.apiVersions, apiVersion) {
		// For an unknown kind in a known group, Helm's lookup returns nothing and no error.
		guess, _ := meta.UnsafeGuessKindToResource(wanted)
		return c.resource(guess), false, nil
	} else if err != nil {
		return nil, false, err
	}
	return c.resource(mapping.Resource), mapping.Scope.Name() == meta.RESTScopeNameNamespace, nil
}

func (c *Cluster) resource(resource schema.GroupVersionResource) dynamic.NamespaceableResourceInterface {
	client := c.Client.Resource(resource)
	if resource.Group == "" && resource.Resource == "secrets" {
		return watchedSecrets{client, client, c.Secrets}
	}
	return client
}
