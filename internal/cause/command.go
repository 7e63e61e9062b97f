package cause

import (
	"slices"
	"strings"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
	"github.com/helm-remediator/helm-remediator/internal/kube"
)

// Command is a command for a person to run. Nothing here runs it.
type Command struct {
	// Program is kubectl, flux or helm-remediator.
	Program string
	Args    []string
	// Remote is set if the command is for the cluster of spec.kubeConfig.
	Remote bool
}

// Line writes the command for a shell. The flags reach the cluster that has the HelmRelease.
func (c Command) Line(flags ...string) string {
	if c.Remote {
		// Pasted as it is, the command must fail, since the management cluster may have an object of the same name.
		flags = []string{"--kubeconfig=WORKLOAD_KUBECONFIG"}
	}
	return c.Program + " " + kube.ShellWords(slices.Concat(c.Args, flags)...)
}

func command(program, namespace string, args ...string) Command {
	if namespace != "" {
		args = append(args, "-n", namespace)
	}
	return Command{Program: program, Args: args}
}

func kubectl(namespace string, args ...string) Command { return command("kubectl", namespace, args...) }

// on returns a kubectl command for one object.
func on(verb string, ref kube.Ref, more ...string) Command {
	kind := ref.GroupKind()
	if kube.IsBuiltIn(kind.Group) || ref.Is(helmReleases) {
		kind.Group = ""
	}
	return kubectl(ref.Namespace, append([]string{verb, strings.ToLower(kind.String()), ref.Name}, more...)...)
}

func describe(ref kube.Ref) Command { return on("describe", ref) }

// ours returns one of our own commands for the release.
func (f *facts) ours(verb string) Command {
	return command(v1alpha1.Component, f.hr.Namespace, verb, f.hr.Name)
}

// retry returns the command that has Flux make another attempt. Resuming a release resets its failure counts too.
func (f *facts) retry() Command {
	if f.hr.Spec.Suspend {
		return command("flux", f.hr.Namespace, "resume", "helmrelease", f.hr.Name)
	}
	return command("flux", f.hr.Namespace, "reconcile", "helmrelease", f.hr.Name, "--reset", "--force")
}

// findHelmController lists helm-controller's pods, in whichever namespace Flux is installed.
var findHelmController = kubectl("", "get", "pods", "-A", "-l", "app=helm-controller")
