package release

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Ref finds a release in Helm's storage, and says how it is upgraded.
type Ref struct {
	Name, Namespace, StorageNamespace string
	// ChartVersion is the version that was last attempted.
	ChartVersion string
	// OtherValues lists revisions that are known to have had other values than the last attempt.
	OtherValues []int
	// ServerSide overrides the last revision's apply method.
	ServerSide *bool
	Force      bool
	// PostRenderers is the text of the post-renderers. Like the values, they may set any field.
	PostRenderers string
	// Proposed is the text of a chart and values that Helm has not stored yet.
	Proposed string
}

// Method is how Helm sends an update.
type Method int

// These are the ways in which Helm can send an update.
const (
	ThreeWayPatch Method = iota
	Replace
	ServerSideApply
)

// Target is what a release should become.
type Target struct {
	// Latest is the number of the newest revision in storage.
	Latest int
	// Description holds the failed revision's whole error.
	Description string
	Attempt     Attempt
	Method      Method
	Objects     []Object
	Hooks       []Hook
	// Dropped are the deployed revision's objects that the upgrade would delete at its end.
	Dropped []*unstructured.Unstructured
	// Unknown is set where Helm has not stored what it has attempted, so that there are no Objects.
	Unknown bool

	ref Ref
	// source is the record that holds the chart and the values.
	source *record
}

// Wanted returns the objects as Helm sends them.
func (t *Target) Wanted() (objects []*unstructured.Unstructured) {
	for _, obj := range t.Objects {
		objects = append(objects, obj.Want)
	}
	return objects
}

// Object is one object of a target.
type Object struct {
	// Want is the object as Helm sends it.
	Want *unstructured.Unstructured
	// Base is what Helm compares it with.
	Base *unstructured.Unstructured
	// New is set if the deployed revision lacks the object.
	New bool
}

// Changes reports whether the object is new, or differs from the deployed one in more than its metadata.
func (o Object) Changes() bool {
	want, base := maps.Clone(o.Want.Object), maps.Clone(o.Base.Object)
	delete(want, "metadata")
	delete(base, "metadata")
	return o.New || !reflect.DeepEqual(want, base)
}

// Failed returns the target of the last attempt. That need not be the newest revision, which may be a rollback.
func (h *History) Failed() (*Target, error) {
	ref := h.ref
	r, err := h.lastOutcome()
	if err != nil {
		return nil, err
	}
	if r != nil && !r.decoded.succeeded() {
		return h.targetOf(r, r.decoded)
	}
	return nil, UnusableError(fmt.Sprintf("Helm's storage in %s holds no failed revision of %s with chart version %s, "+
		"so what the chart wants is not known. If Helm has pruned it, have Flux attempt it again (flux reconcile helmrelease --reset --force), "+
		"and keep spec.maxHistory at 3 or more; "+
		"if an uninstall removed it, set spec.install.remediation.retries to 0",
		ref.StorageNamespace, ref.Name, ref.ChartVersion))
}

// lastOutcome returns the decoded record of the last attempt's failure, or of a success that has overtaken it, or nil.
func (h *History) lastOutcome() (*record, error) {
	ref := h.ref
	for _, r := range h.records {
		rev, err := r.read()
		if err != nil {
			return nil, err
		}
		if rev.succeeded() || rev.Chart.Metadata.Version == ref.ChartVersion && rev.failed(ref) && !slices.Contains(ref.OtherValues, r.version) {
			return r, nil
		}
	}
	return nil, nil
}

func (r *revision) succeeded() bool {
	return r.Info.Description == "Upgrade complete" || r.Info.Description == "Install complete"
}

// failed reports whether the revision is a failed install or upgrade, as opposed to a failed rollback.
func (r *revision) failed(ref Ref) bool {
	failed := fmt.Sprintf(" %q failed", ref.Name)
	return strings.HasPrefix(r.Info.Description, "Upgrade"+failed) || strings.HasPrefix(r.Info.Description, "Release"+failed)
}

// Current returns the target of Flux's drift detection, which applies the deployed revision on the server's side.
func (h *History) Current() (*Target, error) {
	deployed, err := h.Deployed()
	if err != nil {
		return nil, err
	}
	applied := *h
	applied.ref.ServerSide = new(true)
	return applied.target(deployed)
}

// Unstored returns the target of an attempt of which Helm has no record.
func (h *History) Unstored() (*Target, error) {
	target, err := h.target(nil)
	if err == nil {
		target.Unknown = true
	}
	return target, err
}

// Deployed lists Helm's storage, and returns History.Deployed.
func Deployed(ctx context.Context, c client.Reader, ref Ref) ([]*unstructured.Unstructured, error) {
	h, err := ReadHistory(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	return h.Deployed()
}

// Newest returns the objects of Helm's newest revision, which may have failed or may still be under way.
func Newest(ctx context.Context, c client.Reader, ref Ref) ([]*unstructured.Unstructured, error) {
	h, err := ReadHistory(ctx, c, ref)
	if err != nil {
		return nil, err
	}
	h.records = h.records[:min(len(h.records), 1)]
	return h.Deployed()
}

// Deployed returns the objects of the revision that the next upgrade starts from.
func (h *History) Deployed() ([]*unstructured.Unstructured, error) {
	if len(h.records) == 0 {
		return nil, nil
	}
	base, err := h.base().read()
	if err != nil {
		return nil, err
	}
	return h.parse(base.Manifest)
}

func (h *History) base() *record {
	return h.records[max(slices.IndexFunc(h.records, (*record).isDeployed), 0)]
}

func (h *History) target(wanted []*unstructured.Unstructured) (*Target, error) {
	ref, records := h.ref, h.records
	target := &Target{ref: ref}
	serverSide := false
	if len(records) > 0 {
		last, err := records[0].read()
		if err != nil {
			return nil, err
		}
		target.Latest, target.source, serverSide = records[0].version, records[0], last.ApplyMethod == "ssa"
	}
	if ref.ServerSide != nil {
		serverSide = *ref.ServerSide
	}
	if serverSide {
		target.Method = ServerSideApply
	} else if ref.Force {
		target.Method = Replace
	}

	deployed, err := h.Deployed()
	if err != nil {
		return nil, err
	}
	bases := map[string]*unstructured.Unstructured{}
	for _, obj := range deployed {
		bases[identity(obj)] = obj
	}
	kept := map[string]bool{}
	for _, want := range wanted {
		Own(want, ref.Namespace, ref.Name)
		obj := Object{Want: want, Base: bases[identity(want)]}
		obj.New = obj.Base == nil
		if obj.New {
			// Helm adopts an object by making it its own base.
			obj.Base = want.DeepCopy()
		}
		target.Objects, kept[identity(want)] = append(target.Objects, obj), true
	}
	target.Dropped = slices.DeleteFunc(deployed, func(obj *unstructured.Unstructured) bool { return kept[identity(obj)] })
	return target, nil
}

func identity(obj *unstructured.Unstructured) string {
	return obj.GroupVersionKind().GroupKind().String() + "/" + obj.GetNamespace() + "/" + obj.GetName()
}
