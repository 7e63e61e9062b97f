package loss

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/release"
)

// mounting returns a workload that mounts claims, each given as "name path". For a StatefulSet they are templates, and otherwise the chart's own.
func mounting(kind, name, image string, replicas int, claims ...string) (manifest string) {
	var mounts, volumes, templates []string
	for _, claim := range claims {
		claim, path, _ := strings.Cut(claim, " ")
		mounts = append(mounts, fmt.Sprintf("{name: %s, mountPath: %s}", claim, path))
		if kind == "StatefulSet" {
			templates = append(templates, fmt.Sprintf("{metadata: {name: %s}}", claim))
			continue
		}
		volumes = append(volumes, fmt.Sprintf("{name: %s, persistentVolumeClaim: {claimName: %[1]s}}", claim))
		manifest += fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}}\n", claim)
	}
	return manifest + fmt.Sprintf("---\n{apiVersion: apps/v1, kind: %s, metadata: {name: %s}, spec: {replicas: %d, selector: {}, volumeClaimTemplates: [%s], "+
		"template: {spec: {containers: [{image: %q, volumeMounts: [%s]}], volumes: [%s]}}}}\n",
		kind, name, replicas, strings.Join(templates, ", "), image, strings.Join(mounts, ", "), strings.Join(volumes, ", "))
}

func TestClaimsThatEvidentlyPairUp(t *testing.T) {
	const deployment, set = "Deployment", "StatefulSet"
	for name, c := range map[string]struct{ before, after, want string }{
		"a renamed claim":    {mounting(deployment, "web", "web:1", 1, "old /a"), mounting(deployment, "web", "web:2", 1, "new /b"), "old=new"},
		"two, by path":       {mounting(deployment, "web", "web", 1, "a /x", "b /y"), mounting(deployment, "web", "web", 1, "c /y", "d /x"), "a=d b=c"},
		"two, in doubt":      {mounting(deployment, "web", "web", 1, "a /x", "b /y"), mounting(deployment, "web", "web", 1, "c /v", "d /w"), "a= b="},
		"two into one":       {mounting(deployment, "web", "web", 1, "a /x", "b /y"), mounting(deployment, "web", "web", 1, "c /z"), "a= b="},
		"to a StatefulSet":   {mounting(deployment, "web", "web", 1, "data /a"), mounting(set, "web", "web", 3, "data /a"), "data=data-web-0"},
		"each replica":       {mounting(set, "db", "db", 3, "a /a"), mounting(set, "db", "db", 2, "b /b"), "a-db-0=b-db-0 a-db-1=b-db-1 a-db-2="},
		"a renamed set":      {mounting(set, "db", "x.example/db:1", 1, "a /a"), mounting(set, "pg", "y.example:5000/db@sha256:0", 1, "a /a"), "a-db-0=a-pg-0"},
		"another program":    {mounting(deployment, "redis", "redis", 1, "a /data"), mounting(deployment, "minio", "minio", 1, "b /data"), "a="},
		"a claim that stays": {mounting(deployment, "web", "web", 1, "a /x", "b /y"), mounting(deployment, "web", "web", 1, "b /x"), "a="},
	} {
		g := NewWithT(t)
		before, err := release.Parse(c.before, "shop")
		g.Expect(err).NotTo(HaveOccurred())
		after, err := release.Parse(c.after, "shop")
		g.Expect(err).NotTo(HaveOccurred())
		s := &survey{}
		for pair := range strings.FieldsSeq(c.want) {
			old, _, _ := strings.Cut(pair, "=")
			s.found = append(s.found, Loss{Ref: kube.Claims.In("shop").Named(old)})
		}
		s.findHeirs(before, after)
		var got []string
		for _, l := range s.found {
			got = append(got, l.Name+"="+l.Heir)
		}
		g.Expect(strings.Join(got, " ")).To(Equal(c.want), name)
	}
}

func TestOnlyAClaimThatIsMountedReplacesAnother(t *testing.T) {
	const deployment, set = "Deployment", "StatefulSet"
	single := mounting(deployment, "web", "web", 1, "old /a")
	for name, c := range map[string]struct {
		before, after, move string
		want                bool
	}{
		"renamed":              {single, mounting(deployment, "web", "web", 1, "new /a"), "old=new", true},
		"not in the chart":     {single, mounting(deployment, "web", "web", 1, "new /a"), "old=other", false},
		"only declared":        {single, strings.Replace(mounting(deployment, "web", "web", 1, "new /a"), "{name: new, mountPath: /a}", "", 1), "old=new", false},
		"an unknown kind":      {single, mounting("Rollout", "web", "web", 1, "new /a"), "old=new", false},
		"a replica":            {single, mounting(set, "web", "web", 2, "new /a"), "old=new-web-1", true},
		"no such replica":      {single, mounting(set, "web", "web", 1, "new /a"), "old=new-web-1", false},
		"a replica scaled out": {mounting(set, "db", "db", 1, "a /a"), mounting(set, "db", "db", 1, "b /a"), "a-db-2=b-db-2", true},
	} {
		g := NewWithT(t)
		before, err := release.Parse(c.before, "shop")
		g.Expect(err).NotTo(HaveOccurred())
		after, err := release.Parse(c.after, "shop")
		g.Expect(err).NotTo(HaveOccurred())
		target := &release.Target{Dropped: before}
		for _, obj := range after {
			target.Objects = append(target.Objects, release.Object{Want: obj, New: true})
		}
		old, heir, _ := strings.Cut(c.move, "=")
		g.Expect(Replaces(target, kube.Claims.In("shop").Named(old), kube.Claims.In("shop").Named(heir))).To(Equal(c.want), name)
	}
}
