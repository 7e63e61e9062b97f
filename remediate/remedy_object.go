package remediate

import (
	"cmp"
	"context"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/helm-remediator/helm-remediator/remediate/replace"
	"github.com/helm-remediator/helm-remediator/remediate/step"
)

func planObject(ctx context.Context, p *planner, b *blocker) (string, error) {
	impact := "Absent for a moment."
	switch b.Kind {
	case "ConfigMap", "Secret":
		impact += " Running pods keep the old contents until they restart."
	case "StorageClass":
		impact += " Existing volumes keep the old settings."
	case "PriorityClass":
		impact += " Running pods keep the old priority."
	case "RoleBinding", "ClusterRoleBinding":
		impact += " Its subjects lose the old role and get the new one."
		if err := checkBinding(ctx, p, b); err != nil {
			return "", err
		}
	}
	return impact, p.replacement(ctx, b)
}

// checkBinding refuses to saw off the branch that we sit on, and to delete what we could not put back.
func checkBinding(ctx context.Context, p *planner, b *blocker) error {
	review := &authenticationv1.SelfSubjectReview{}
	if err := p.Cluster.Client.Create(ctx, review); err != nil {
		return err
	}
	self := review.Status.UserInfo
	for _, subject := range replace.As[rbacv1.RoleBinding](b.live).Subjects {
		name := subject.Name
		if subject.Kind == rbacv1.ServiceAccountKind {
			name = strings.Join([]string{"system:serviceaccount", cmp.Or(subject.Namespace, b.Namespace), subject.Name}, ":")
		}
		if name == self.Username || subject.Kind == rbacv1.GroupKind && name != "system:authenticated" && slices.Contains(self.Groups, name) {
			return step.Failf("it grants rights to %s, which we act as, so we might be unable to create it again: "+
				"give the binding a new name in the chart", self.Username)
		}
	}
	return replace.Accepted(ctx, p.Cluster.Client, b.live, b.live)
}
