# approve is a verb of our own, which only the policy below asks about. cluster-admin has it, and admin and edit do not.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-approver
rules:
  - apiGroups: [helm-remediator.dev]
    resources: [remediations]
    verbs: [approve]
---
# Without the policy below, patch on a HelmRelease would let its holder deploy anything.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: helm-remediator-on-call
rules:
  - apiGroups: [helm-remediator.dev]
    resources: [remediations]
    verbs: [get, list, watch, patch, approve]
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [get, list, patch]
  - apiGroups: [kustomize.toolkit.fluxcd.io]
    resources: [kustomizations]
    verbs: [list]
  - apiGroups: [""]
    resources: [events, persistentvolumeclaims]
    verbs: [get, list]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: helm-remediator-approvers
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [helm.toolkit.fluxcd.io], apiVersions: [v2], operations: [CREATE, UPDATE], resources: [helmreleases]}
      - {apiGroups: [helm-remediator.dev], apiVersions: [v1alpha1], operations: [UPDATE], resources: [remediations]}
  variables:
    - name: now
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    - name: set
      expression: variables.now.filter(k, !(k in variables.before) || variables.before[k] != variables.now[k])
    - name: removed
      expression: variables.before.filter(k, !(k in variables.now))
    - name: approvals
      expression: "['helm-remediator.dev/approve', 'helm-remediator.dev/approve-by-hand']"
    - name: signatures
      expression: variables.approvals.filter(k, k in variables.now && variables.now[k].matches('^[0-9a-f]+$')).map(k, variables.now[k] + ' ' + request.userInfo.username)
    - name: signed
      expression: "'helm-remediator.dev/approved-by' in variables.now && variables.now['helm-remediator.dev/approved-by'] in variables.signatures"
    - name: isController
      expression: authorizer.group('helm-remediator.dev').resource('remediations').subresource('status').namespace(request.namespace).check('update').allowed()
    - name: mayApprove
      expression: authorizer.group('helm-remediator.dev').resource('remediations').namespace(request.namespace).check('approve').allowed()
    # Whoever may update a HelmRelease has the right to patch it from elsewhere.
    - name: isOnCall
      expression: >-
        variables.mayApprove && oldObject != null &&
        !authorizer.group('helm.toolkit.fluxcd.io').resource('helmreleases').namespace(request.namespace).check('update').allowed()
  validations:
    # The controller and the command line know the policy by the start of this message.
    - expression: "!('helm-remediator.dev/approved-by' in variables.set) || variables.signed"
      message: helm-remediator.dev/approved-by must be the ID of the approved plan, a space, and your own user name
    # Anybody may take consent away. Removing a window, an abort's mark or the record of spent approvals gives some.
    - expression: >-
        !variables.set.exists(k, k.startsWith('helm-remediator.dev/')) &&
        !variables.removed.exists(k, k in ['helm-remediator.dev/window', 'helm-remediator.dev/aborted', 'helm-remediator.dev/spent']) ||
        variables.mayApprove || variables.isController
      reason: Forbidden
      message: the annotations of helm-remediator.dev need the verb approve on remediations in this namespace
    # Either could take a failed plan's record out of the way, and so permit another attempt.
    - expression: >-
        request.resource.resource != 'remediations' ||
        object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences ||
        variables.mayApprove || variables.isController
      reason: Forbidden
      message: a Remediation's labels and owners need the verb approve on remediations in this namespace
    - expression: >-
        !variables.isOnCall ||
        (request.resource.resource == 'remediations' || object.spec == oldObject.spec) &&
        object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.set.all(k, k in variables.approvals || k in ['helm-remediator.dev/approved-by', 'helm-remediator.dev/retry']) &&
        variables.removed.all(k, k in variables.approvals || k in ['helm-remediator.dev/aborted', 'helm-remediator.dev/retry'])
      reason: Forbidden
      message: on call, you may only approve a plan, take that back, abort it or retry it
    - expression: >-
        variables.set.all(k, !(k in variables.approvals) ||
        variables.signed && variables.now['helm-remediator.dev/approved-by'] == variables.now[k] + ' ' + request.userInfo.username) ||
        !variables.isOnCall
      reason: Forbidden
      messageExpression: >-
        'on call, an approval must be signed. Run helm-remediator approve, or also set helm-remediator.dev/approved-by to "PLAN ' +
        request.userInfo.username + '"'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: helm-remediator-approvers
spec:
  policyName: helm-remediator-approvers
  validationActions: [Deny]
---
# Standing consent is often still on the release of a plan that has ended badly, so deleting its record starts it again.
# The record of one that has succeeded is what keeps standing consent from reversing it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: helm-remediator-attempts
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [helm-remediator.dev], apiVersions: [v1alpha1], operations: [DELETE], resources: [remediations]}
  validations:
    - expression: >-
        !(oldObject.?status.?phase.orValue('') in ['Failed', 'Aborted', 'Succeeded']) || namespaceObject.status.phase == 'Terminating' ||
        authorizer.group('helm-remediator.dev').resource('remediations').namespace(request.namespace).check('approve').allowed() ||
        authorizer.group('helm-remediator.dev').resource('remediations').subresource('status').namespace(request.namespace).check('update').allowed()
      reason: Forbidden
      message: deleting this Remediation permits another attempt, which needs the verb approve on remediations in this namespace
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: helm-remediator-attempts
spec:
  policyName: helm-remediator-attempts
  validationActions: [Deny]
