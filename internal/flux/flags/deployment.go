package flags

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	fluxcontroller "github.com/fluxcd/pkg/runtime/controller"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	cliflag "k8s.io/component-base/cli/flag"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// deployment holds the flags of one helm-controller. It counts even with no replicas, since it will be scaled up again.
type deployment struct {
	key    client.ObjectKey
	values map[Name]string
	// unknown holds the reason for each flag whose value cannot be determined.
	unknown map[Name]string
	// namespace and selector limit the releases that it serves. If either cannot be determined, it sets no limit.
	namespace string
	selector  labels.Selector
	// version is nil unless the image's tag is one.
	version *semver.Version
}

func (d *deployment) watches(namespace string) bool {
	return d.namespace == "" || d.namespace == namespace
}

func (d *deployment) serves(hr *helmv2.HelmRelease) bool {
	return d.watches(hr.Namespace) && d.selector.Matches(labels.Set(hr.Labels))
}

func (d *deployment) markUnknown(why string, names ...Name) {
	for _, name := range names {
		d.unknown[name] = why
	}
}

const unresolvedVariable = "it has a variable whose value we cannot read"

// parseDeployment reads the flags from a Deployment. It fails only on a transient error in reading a ConfigMap that an
// environment variable comes from.
func parseDeployment(ctx context.Context, c client.Reader, from *appsv1.Deployment) (*deployment, error) {
	d := &deployment{key: client.ObjectKeyFromObject(from), values: map[Name]string{}, unknown: map[Name]string{}, selector: labels.Everything()}
	all := slices.Concat(accountFlags, boolFlags, featureGates)
	container := managerContainer(from.Spec.Template.Spec.Containers)
	if container == nil {
		d.markUnknown("none of its containers is named manager or helm-controller", all...)
		return d, nil
	}
	d.version = versionOf(container.Image)
	env := newEnvironment(c, from.Namespace, container)
	args := slices.Concat(container.Command, container.Args)
	for i := range args {
		args[i] = env.expand(ctx, args[i], len(container.Env))
	}
	args, ok := commandWords(args)

	set := pflag.NewFlagSet(controllerName, pflag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.ParseErrorsAllowlist.UnknownFlags = true
	var watch fluxcontroller.WatchOptions
	watch.BindFlags(set)
	for _, name := range accountFlags {
		set.String(string(name), "", "")
	}
	for _, name := range boolFlags {
		set.Bool(string(name), false, "")
	}
	gateLists := set.StringArray("feature-gates", nil, "")
	switch {
	case !ok:
		d.markUnknown(unresolvedVariable, all...)
	case set.Parse(args) != nil:
		// The parser's error is dropped, because it would quote the arguments.
		d.markUnknown("its arguments cannot be parsed", all...)
	default:
		d.readFlags(set)
		d.readGates(*gateLists)
		if selector, err := fluxcontroller.GetWatchSelector(watch); err == nil {
			d.selector = selector
		}
		if !watch.AllNamespaces {
			if namespace, known := env.lookup(ctx, "RUNTIME_NAMESPACE", len(container.Env)); known && !strings.Contains(namespace, "$") {
				d.namespace = namespace
			}
		}
	}
	return d, env.err
}

// versionOf returns the version in an image's tag, without what a distribution has added to it.
func versionOf(image string) *semver.Version {
	image, _, _ = strings.Cut(image, "@")
	name, tag, _ := strings.Cut(path.Base(image), ":")
	version, err := semver.StrictNewVersion(strings.TrimPrefix(tag, "v"))
	if err != nil || !strings.Contains(name, controllerName) {
		return nil
	}
	return semver.New(version.Major(), version.Minor(), version.Patch(), "", "")
}

func (d *deployment) readFlags(set *pflag.FlagSet) {
	for _, name := range accountFlags {
		switch account := set.Lookup(string(name)).Value.String(); {
		case strings.Contains(account, "$"):
			d.markUnknown(unresolvedVariable, name)
		case account != "" && len(validation.IsDNS1123Subdomain(account)) > 0:
			d.markUnknown("it is not a service account's name", name)
		default:
			d.values[name] = account
		}
	}
	for _, name := range boolFlags {
		if set.Lookup(string(name)).Value.String() == On {
			d.values[name] = On
		}
	}
}

func (d *deployment) readGates(lists []string) {
	var on map[string]bool
	parser := cliflag.NewMapStringBool(&on)
	for _, list := range lists {
		if parser.Set(list) != nil {
			d.markUnknown("--feature-gates cannot be parsed", featureGates...)
		}
	}
	for _, name := range featureGates {
		if on[string(name)] {
			d.values[name] = On
		}
	}
}

// managerContainer returns helm-controller's container among its sidecars, or nil.
func managerContainer(containers []corev1.Container) *corev1.Container {
	if len(containers) == 1 {
		return &containers[0]
	}
	for _, name := range []string{controllerName, "manager"} {
		if i := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name }); i >= 0 {
			return &containers[i]
		}
	}
	return nil
}

// commandWords returns the words of a command line, even if a shell or an init program starts helm-controller. It
// returns false if the line has an unresolved variable that could expand to any flag.
func commandWords(args []string) (words []string, ok bool) {
	shell := slices.ContainsFunc(args, func(arg string) bool { return slices.Contains([]string{"sh", "ash", "bash", "dash"}, path.Base(arg)) })
	if shell {
		script := strings.Join(args, " ")
		if strings.ContainsAny(script, "$`#") {
			return nil, false
		}
		args = splitScript(script)
	}
	for i, arg := range args {
		isAccount := i > 0 && slices.ContainsFunc(accountFlags, func(name Name) bool { return args[i-1] == name.String() })
		if name, _, _ := strings.Cut(arg, "="); strings.Contains(name, "$") && !isAccount {
			return nil, false
		}
	}
	// An init program's own arguments end with "--". That is removed, because the parser would ignore all flags after it.
	return slices.DeleteFunc(args, func(arg string) bool { return arg == "--" }), true
}

// splitScript splits a shell script into words. The script must have no expansions.
func splitScript(script string) []string {
	var quote rune
	words := strings.FieldsFunc(script, func(r rune) bool {
		switch {
		case quote == 0 && (r == '"' || r == '\''):
			quote = r
		case r == quote:
			quote = 0
		}
		return quote == 0 && strings.ContainsRune(" \t\n\\;|&<>", r)
	})
	unquote := strings.NewReplacer(`"`, "", "'", "")
	for i := range words {
		words[i] = unquote.Replace(words[i])
	}
	return words
}
