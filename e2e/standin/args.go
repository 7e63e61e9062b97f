package standin

import (
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
)

func (p *pass) helm4() bool { return p.hr.Labels[Label] != Helm3 }

func (p *pass) timeout(what action) time.Duration {
	fallback := p.hr.GetTimeout()
	return map[action]time.Duration{
		install:   p.hr.GetInstall().GetTimeout(fallback).Duration,
		upgrade:   p.hr.GetUpgrade().GetTimeout(fallback).Duration,
		rollback:  p.hr.GetRollback().GetTimeout(fallback).Duration,
		uninstall: p.hr.GetUninstall().GetTimeout(fallback).Duration,
	}[what]
}

func (p *pass) installArgs() []string {
	spec := p.hr.GetInstall()
	args := p.commonArgs(install, spec.DisableWait, spec.DisableHooks)
	args = append(args, p.chartArgs()...)
	args = append(args, p.applyArgs(spec.ServerSideApply == nil || *spec.ServerSideApply, false)...)
	return append(args,
		flag("wait-for-jobs", !spec.DisableWaitForJobs),
		flag("take-ownership", !spec.DisableTakeOwnership),
		p.validationFlag(spec.DisableOpenAPIValidation),
		flag("create-namespace", spec.CreateNamespace))
}

func (p *pass) upgradeArgs(stored revisions) []string {
	spec := p.hr.GetUpgrade()
	args := p.commonArgs(upgrade, spec.DisableWait, spec.DisableHooks)
	args = append(args, p.chartArgs()...)
	args = append(args, p.applyArgs(serverSide(spec.ServerSideApply, stored.last()), spec.Force)...)
	return append(args, "--reset-values",
		flag("wait-for-jobs", !spec.DisableWaitForJobs),
		flag("take-ownership", !spec.DisableTakeOwnership),
		p.validationFlag(spec.DisableOpenAPIValidation),
		flag("cleanup-on-fail", spec.CleanupOnFail),
		flag("history-max", p.hr.GetMaxHistory()))
}

func (p *pass) rollbackArgs(to *revision) []string {
	spec := p.hr.GetRollback()
	args := p.commonArgs(rollback, spec.DisableWait, spec.DisableHooks)
	args = append(args, p.applyArgs(serverSide(spec.ServerSideApply, to), spec.Force)...)
	return append(args, strconv.Itoa(to.Version),
		flag("wait-for-jobs", !spec.DisableWaitForJobs),
		flag("cleanup-on-fail", spec.CleanupOnFail),
		flag("history-max", p.hr.GetMaxHistory()))
}

func (p *pass) uninstallArgs() []string {
	spec := p.hr.GetUninstall()
	return append(p.commonArgs(uninstall, spec.DisableWait, spec.DisableHooks), "--ignore-not-found")
}

func (p *pass) commonArgs(what action, noWait, noHooks bool) []string {
	args := []string{
		string(what), ReleaseName(p.hr),
		flag("namespace", p.hr.GetReleaseNamespace()), flag("timeout", p.timeout(what)), flag("no-hooks", noHooks),
	}
	if !noWait {
		args = append(args, "--wait")
	}
	return args
}

func (p *pass) chartArgs() []string {
	renderer := labeller // Helm 4 wants a plugin's name, Helm 3 a program
	if !p.helm4() {
		renderer = filepath.Join(p.plugins, labeller, "run")
	}
	return []string{
		p.chart.Status.Artifact.URL, "--values=-", flag("post-renderer", renderer),
		flag("post-renderer-args", p.hr.Name),
		flag("post-renderer-args", p.hr.Namespace),
	}
}

// validationFlag spares Helm 3 parsing the server's OpenAPI schema for each object, only to learn that the server validates by itself.
func (p *pass) validationFlag(disabled bool) string {
	return flag("disable-openapi-validation", disabled || !p.helm4())
}

func (p *pass) applyArgs(serverSide, force bool) []string {
	switch {
	case !p.helm4():
		return []string{flag("force", force)}
	case serverSide:
		return []string{"--server-side=true", "--force-conflicts"}
	}
	return []string{"--server-side=false", flag("force-replace", force)}
}

func serverSide(mode helmv2.ServerSideApplyMode, like *revision) bool {
	if mode == "" || mode == helmv2.ServerSideApplyAuto {
		return like != nil && like.ApplyMethod == "ssa"
	}
	return mode == helmv2.ServerSideApplyEnabled
}

func flag(name string, value any) string { return fmt.Sprintf("--%s=%v", name, value) }
