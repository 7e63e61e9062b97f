package object

import (
	"cmp"
	"context"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/helm-remediator/helm-remediator/internal/kube"
	"github.com/helm-remediator/helm-remediator/internal/step"
	"github.com/helm-remediator/helm-remediator/remediate/internal/remedy"
)

// bindingImpact refuses to recreate a binding that grants rights to our own identity, since we might be unable to create it again.
func bindingImpact(ctx context.Context, d *remedy.Draft, b *remedy.Blocker) (string, error) {
	review := &authenticationv1.SelfSubjectReview{}
	if err := d.Client.Create(ctx, review); err != nil {
		return "", err
	}
	self := review.Status.UserInfo
	for _, subject := range kube.As[rbacv1.RoleBinding](b.Live).Subjects {
		name := subject.Name
		if subject.Kind == rbacv1.ServiceAccountKind {
			name = strings.Join([]string{"system:serviceaccount", cmp.Or(subject.Namespace, b.Namespace), subject.Name}, ":")
		}
		if name == self.Username || subject.Kind == rbacv1.GroupKind && name != "system:authenticated" && slices.Contains(self.Groups, name) {
			return "", step.Failf("it grants rights to %s, which we act as, so we might be unable to create it again: "+
				"give the binding a new name in the chart", self.Username)
		}
	}
	return "Its subjects lose the old role and get the new one.", nil
}
