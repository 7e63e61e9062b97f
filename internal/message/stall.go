package message

import (
	"regexp"
	"slices"
)

// Stall is a cause of failure that Helm or Flux gives, and not the API server. It holds no value of any object.
type Stall struct {
	Sort Sort
	// Kind, Namespace and Name are those of the object concerned, where the text has one.
	Kind, Namespace, Name string
	// Owner is the Helm release that an Unowned object is marked with, if any.
	Owner string
	// APIVersion is the one that a RemovedAPI's Kind is not served in. Deployed is set if the deployed revision has that kind.
	APIVersion string
	Deployed   bool
	// Terminating is set if the object that exists is being deleted.
	Terminating bool
}

// Sort is the category of a stall.
type Sort string

// These are the categories of stalls.
const (
	HookExists  Sort = "hook-exists"
	HookFailed  Sort = "hook-failed"
	Unowned     Sort = "unowned"
	Lingering   Sort = "lingering"
	Definitions Sort = "definitions"
	Pending     Sort = "pending"
	NoRevision  Sort = "no-revision"
	RemovedAPI  Sort = "removed-api"
	TooLarge    Sort = "too-large"
	NotReady    Sort = "not-ready"
	Drift       Sort = "drift"
)

// IsHook reports whether the attempt has ended at a hook.
func (s Stall) IsHook() bool { return s.Sort == HookExists || s.Sort == HookFailed }

// PrecedesStorage reports whether the attempt has ended before Helm stored a revision for it.
func (s Stall) PrecedesStorage() bool { return s.Sort == Unowned || s.Sort == Definitions }

var (
	hookFailed = pattern(`(?:pre|post)-(?:install|upgrade|rollback) hooks? failed | Hook (?:pre|post)-(?:install|upgrade|rollback) | failed (?:pre|post)-install`)
	exists     = pattern(`"+ already exists`)
	lingering  = pattern(`object is being deleted: [A-Za-z0-9.-]{1,253} "+ [^"]{1,253} "+ already exists`)
	unserved   = pattern(`no matches for kind "+ ([A-Za-z0-9]{1,63}) "+ in version "+ ([a-z0-9][a-z0-9./-]{0,300}) "`)
	inDeployed = pattern(`current release manifest`)
	unowned    = pattern(`"+ ([^"]{1,253}) "+ in namespace "+ ([a-z0-9-]{0,63}) "+ exists and cannot be imported`)
	markedWith = pattern(`release-(name|namespace) "+ must equal "+ [^"]{0,63} "+ : current value is "+ ([a-z0-9.-]{1,63}) "`)
)

var plainStalls = []struct {
	sort  Sort
	words *regexp.Regexp
}{
	{Definitions, pattern(`failed to apply CustomResourceDefinitions`)},
	{Pending, pattern(`another operation \(install/upgrade/rollback\) is in progress | pending-(?:upgrade|install|rollback)`)},
	{NoRevision, pattern(`has no deployed releases | missing target release for rollback | MissingRollbackTarget | holds no failed revision`)},
	{RemovedAPI, pattern(`no matches for kind | resource mapping not found | removed kubernetes api`)},
	{TooLarge, pattern(`sh\.helm\.release\.v1[^:]{0,80} is invalid: (?:data|\[\]): Too long |
		(?: create: failed to create | update: failed to update ) : [^&]{0,80}? (?: [Rr]equest (?:entity|is) too large | message larger than max )`)},
	{Drift, pattern(`unable to determine cluster state`)},
	{NotReady, pattern(`context deadline exceeded | timed out waiting for the condition | timeout waiting for | failed early due to stalled resources |
		would exceed context deadline | not ready\. status: | resource not ready, name: | exceeded its progress deadline`)},
}

// Stalls returns the causes that the text gives, each once.
func Stalls(raw string) (stalls []Stall) {
	t := clean(raw)
	add := func(s Stall) {
		if len(stalls) < maxPaths && !slices.Contains(stalls, s) {
			stalls = append(stalls, s)
		}
	}
	for _, at := range hookFailed.FindAllStringIndex(t.s, maxPaths) {
		rest := t.from(at[1]).head(maxLeadIn)
		if m := exists.FindStringIndex(rest.s); m != nil {
			var s subject
			s.readObject(rest.head(m[1] - len("alreadyexists")))
			add(Stall{Sort: HookExists, Kind: s.Kind, Name: s.Name, Terminating: lingering.MatchString(rest.head(m[1]).s)})
		} else {
			add(Stall{Sort: HookFailed})
		}
	}
	for _, at := range lingering.FindAllStringIndex(t.s, maxPaths) {
		var s subject
		s.readObject(t.slice(at[0]+len("objectisbeingdeleted:"), at[1]-len("alreadyexists")))
		if !slices.ContainsFunc(stalls, func(hook Stall) bool { return hook.Name == s.Name }) {
			add(Stall{Sort: Lingering, Kind: s.Kind, Name: s.Name, Terminating: true})
		}
	}
	if all := unserved.FindAllStringSubmatch(t.s, maxPaths); all != nil {
		deployed := inDeployed.MatchString(t.s)
		for _, m := range all {
			add(Stall{Sort: RemovedAPI, Kind: m[1], APIVersion: m[2], Deployed: deployed})
		}
	}
	for _, m := range unowned.FindAllStringSubmatchIndex(t.s, maxPaths) {
		s := Stall{Sort: Unowned, Kind: kindBefore(t.slice(0, m[0]).tail(maxKind)).kind, Name: capture(t, m, 1), Namespace: capture(t, m, 2)}
		owner := map[string]string{"namespace": "", "name": ""}
		for _, mark := range markedWith.FindAllStringSubmatch(t.from(m[1]).head(maxLeadIn).s, 2) {
			owner[mark[1]] = mark[2]
		}
		s.Owner = owner["name"]
		switch {
		case owner["namespace"] != "" && s.Owner == "":
			s.Owner = "of the same name in namespace " + owner["namespace"]
		case owner["namespace"] != "":
			s.Owner = owner["namespace"] + "/" + s.Owner
		}
		add(s)
	}
	for _, plain := range plainStalls {
		// A time-out in a hook is reported as the hook's failure, and not also as NotReady.
		known := slices.ContainsFunc(stalls, func(s Stall) bool { return s.Sort == plain.sort || plain.sort == NotReady && s.IsHook() })
		if !known && plain.words.MatchString(t.s) {
			add(Stall{Sort: plain.sort})
		}
	}
	return stalls
}
