package format1

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/helm-remediator/helm-remediator/api/v1alpha1"
)

// Convert gives a run's steps their IDs, and adds its notes in today's form. It does nothing if that has been done already.
func (p *Plan) Convert(status *v1alpha1.RemediationStatus) {
	if slices.ContainsFunc(status.Steps, func(s v1alpha1.Step) bool { return s.ID != "" }) {
		return
	}
	p.identify(status.Steps)
	c := converter{old: status.Run.Notes, states: map[string]v1alpha1.StepState{}, notes: map[string]string{}}
	maps.Copy(c.notes, c.old)
	for _, s := range status.Steps {
		c.states[s.ID] = s.State
	}
	for _, r := range p.Repairs {
		c.repair(r)
	}
	for _, g := range p.Migrations {
		for _, migrated := range g.Claims {
			c.claim(migrated)
		}
		for _, user := range g.Consumers {
			c.consumer(user, g)
		}
	}
	status.Run.Notes = c.notes
}

type converter struct {
	old, notes map[string]string
	states     map[string]v1alpha1.StepState
}

func (c converter) put(key string, note object) { c.notes[key] = string(encode(note)) }

func (c converter) number(key string) int64 {
	number, _ := strconv.ParseInt(c.old[key], 10, 64)
	return number
}

func (c converter) repair(r repair) {
	if c.states["recreate/"+r.ID()] == v1alpha1.StepUndoing {
		c.put("recreate/"+r.ID(), object{"puttingBack": true})
	}
	if r.Remedy == v1alpha1.OrphanStatefulSet {
		ready := strings.FieldsFunc(c.old["ready/"+r.String()], func(r rune) bool { return r == ',' })
		c.put("pods/"+r.ID(), object{"ready": ready, "replacing": c.old["replacing/"+r.String()]})
	}
}

func (c converter) claim(of claim) {
	copied := c.number("copied/" + of.String())
	volumes := object{
		"new": c.old["volume/"+of.String()], "copied": copied != 0, "foreign": c.number("foreign/"+of.String()) != 0,
		"bytes": c.number("bytes/" + of.String()), "puttingBack": c.states["cut-over/"+of.ID()] == v1alpha1.StepUndoing,
	}
	if cmp.Or(c.states["retain-old/"+of.ID()], v1alpha1.StepPending) != v1alpha1.StepPending {
		volumes["old"] = of.Volume
	}
	c.put("volumes/"+of.ID(), volumes)
	c.put("movers/"+of.ID(), object{
		"node": c.old["node/"+of.String()], "endedAt": time.Unix(copied, 0).UTC(), "work": c.number("work/" + of.String()),
		"catchUp": map[int64]string{1: "copying", 2: "copied"}[c.number("catch-up/"+of.String())],
	})
}

func (c converter) consumer(user consumer, g group) {
	key, id := user.String()+" for "+g.name(), user.ID()+"/"+g.id()
	if c.old[key] == "" {
		return
	}
	stopped := c.states["start/"+id] != v1alpha1.StepDone && c.states["stop/"+id] != v1alpha1.StepUndone
	note := object{"stopped": stopped}
	switch {
	case user.Kind == "CronJob":
		note["suspended"] = c.old[key] == "true"
	case !user.Orphan:
		// A size that is not a number is kept as text, so that the note reads as damaged and not as 0 replicas.
		note["replicas"] = c.old[key]
		if replicas, err := strconv.ParseInt(c.old[key], 10, 32); err == nil {
			note["replicas"] = replicas
		}
	}
	if since := c.old["stopped/"+g.name()]; stopped && since != "" && user.Kind != "CronJob" {
		note["downSince"] = since
	}
	c.put("consumer/"+id, note)
}
