package access

import (
	"github.com/helm-remediator/helm-remediator/internal/flux"
	"github.com/helm-remediator/helm-remediator/internal/flux/flags"
)

// inheritedFlag is one of our flags that takes its value from one of helm-controller's, unless it is given.
type inheritedFlag struct {
	ours   string
	theirs flags.Name
	// relevant is false if the flag cannot affect the release. Such a flag is not read, so it causes no warning or error.
	relevant bool
	// Either account or on points to the setting.
	account *string
	on      *bool
}

// inheritedFlags lists the flags that we take from helm-controller. It leaves out --insecure-kubeconfig-exec, which
// would run a tenant's command with our token, or on a person's machine.
func (id *Identity) inheritedFlags() []inheritedFlag {
	hr := id.release
	remote := hr.Spec.KubeConfig
	return []inheritedFlag{
		{ours: "default-service-account", theirs: flags.DefaultServiceAccount, account: &id.DefaultServiceAccount,
			relevant: hr.Spec.ServiceAccountName == ""},
		{ours: "default-kubeconfig-service-account", theirs: flags.DefaultKubeConfigServiceAccount, account: &id.Federation.DefaultServiceAccount,
			relevant: remote != nil && remote.ConfigMapRef != nil},
		// Only the controller inherits this flag, since it shares helm-controller's network and a person's machine does not.
		{ours: "insecure-kubeconfig-tls", theirs: flags.InsecureKubeConfigTLS, on: &id.KubeConfig.InsecureTLS,
			relevant: remote != nil && remote.SecretRef != nil && !id.home.commandLine},
		{ours: retriesByDefaultFlag, theirs: flags.DefaultToRetryOnFailure, on: &id.RetriesByDefault,
			relevant: flux.Uninstall(hr, false) != flux.Uninstall(hr, true)},
	}
}

const retriesByDefaultFlag = "default-to-retry-on-failure"

func (f inheritedFlag) get() string {
	switch {
	case f.account != nil:
		return *f.account
	case *f.on:
		return flags.On
	}
	return ""
}

func (f inheritedFlag) set(value string) {
	if f.account != nil {
		*f.account = value
	} else {
		*f.on = value == flags.On
	}
}
