---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: remediations.helm-remediator.dev
spec:
  group: helm-remediator.dev
  names:
    kind: Remediation
    listKind: RemediationList
    plural: remediations
    shortNames:
    - rem
    singular: remediation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.release
      name: Release
      type: string
    - jsonPath: .status.planID
      name: Plan
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.remedies
      name: Remedies
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Status
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Remediation is one plan for repairing a stalled HelmRelease, and the record of that repair.
          The controller creates it. It does not allow the repair: you give consent with an annotation on the HelmRelease.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Spec names the release, and lets you abort.
            properties:
              abort:
                description: Abort stops the plan and puts things back. Once a claim
                  has been cut over, the plan runs to its end.
                type: boolean
              release:
                description: Release is the name of the HelmRelease, which is in the
                  same namespace.
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: release is immutable
                  rule: self == oldSelf
              rollout:
                description: |-
                  Rollout has the same value in all plans that one approve command has approved together. If one of them fails,
                  is aborted or becomes stuck, those that still wait lose their approval.
                maxLength: 63
                type: string
            required:
            - release
            type: object
          status:
            default:
              observedGeneration: -1
            description: Status holds the plan and its progress.
            properties:
              approval:
                description: Approval records what allowed the plan.
                properties:
                  annotation:
                    description: Annotation is the key of the HelmRelease's annotation
                      that gave consent.
                    type: string
                  manager:
                    description: Manager is the field manager that had written the
                      annotation.
                    type: string
                  time:
                    description: Time is when the controller acted on the consent.
                    format: date-time
                    type: string
                  user:
                    description: User is the user who approved the plan. It is set
                      only if the approvers' admission policy has proved that.
                    type: string
                  value:
                    description: Value is that annotation's value at the time.
                    type: string
                required:
                - annotation
                - time
                - value
                type: object
              backups:
                description: Backups are the claims that hold the old volumes. They
                  stay until a person deletes them.
                items:
                  description: Backup is a claim that holds a migrated claim's old
                    volume.
                  properties:
                    claim:
                      description: Claim is the name of the claim that was migrated.
                      type: string
                    createdAt:
                      description: CreatedAt is when the application stopped writing
                        to the old volume.
                      format: date-time
                      type: string
                    name:
                      description: Name of the backup claim.
                      type: string
                    namespace:
                      description: Namespace of both claims, on the release's cluster.
                      type: string
                    size:
                      anyOf:
                      - type: integer
                      - type: string
                      description: Size is the old volume's capacity.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                  required:
                  - claim
                  - createdAt
                  - name
                  - namespace
                  - size
                  type: object
                type: array
              blockers:
                description: Blockers are the objects that are in the way.
                items:
                  description: |-
                    Blocker is an object that is in an upgrade's way. Usually the API server refuses to update it,
                    but would accept the same values in a new object.
                  properties:
                    advice:
                      description: Advice says what to change where there is no remedy.
                      type: string
                    cause:
                      description: Cause says why the object is in the way, if the
                        fields do not explain that. It may also say who has changed
                        them.
                      type: string
                    changes:
                      description: Changes give the refused fields' values, except
                        for Secrets, ConfigMaps and Jobs.
                      items:
                        description: Change is one field's old and new value, shortened
                          for reading.
                        properties:
                          field:
                            description: Field is the field's path.
                            type: string
                          new:
                            description: New is the value that the chart wants.
                            type: string
                          old:
                            description: Old is the live value.
                            type: string
                        required:
                        - field
                        - new
                        - old
                        type: object
                      type: array
                    fields:
                      description: Fields are the paths of the refused fields.
                      items:
                        type: string
                      type: array
                    impact:
                      description: 'Impact is the remedy''s cost: what stops, what
                        changes address, how much is copied.'
                      type: string
                    kind:
                      description: Kind of the object.
                      type: string
                    name:
                      description: Name of the object.
                      type: string
                    namespace:
                      description: Namespace of the object, if it has one.
                      type: string
                    remedy:
                      description: Remedy names the repair for this object. It is
                        empty if the object cannot be repaired.
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                type: array
              bytesCopied:
                description: BytesCopied is the size of the data on the migrated volumes.
                format: int64
                type: integer
              conditions:
                description: |-
                  Conditions follow kstatus. Ready is true once the plan has succeeded. Reconciling is true while it runs, or waits
                  for its maintenance window or for other plans. Stalled is true while it needs a person,
                  unless it is a plan for lagging claims that has not started.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              deletions:
                description: Deletions name the data that the upgrade would delete,
                  each with what you can do about it. They keep the plan from running.
                items:
                  type: string
                type: array
              downtime:
                description: Downtime is the longest time from the stop of a claim's
                  consumer until it was Ready again.
                type: string
              drift:
                description: |-
                  Drift is set if the API server has refused Flux's drift correction, and no upgrade has failed.
                  It is also set if a plan for lagging claims, a stuck pod or a retry would undo a change that was made by hand.
                  Such a plan starts only if its ID is approved.
                type: boolean
              error:
                description: Error is the error that holds the plan up, for as long
                  as it does. Message ends with it.
                type: string
              finishedAt:
                description: FinishedAt is when the plan ended.
                format: date-time
                type: string
              installation:
                description: Installation is the installation of the controller that
                  the plan belongs to.
                properties:
                  diagnoseOnly:
                    description: DiagnoseOnly is set if the installation only makes
                      plans, and never runs one.
                    type: boolean
                  lease:
                    description: Lease names the installation's leader election Lease.
                      It is empty if leader election is off.
                    type: string
                  namespace:
                    description: Namespace is where the installation runs.
                    type: string
                  selector:
                    description: Selector is the label selector for the HelmReleases
                      that the installation serves.
                    type: string
                type: object
              laggingClaims:
                description: LaggingClaims is set if nothing has failed, and the plan
                  makes a StatefulSet's claims follow its template.
                type: boolean
              mayOverrun:
                description: |-
                  MayOverrun is set if a stop may need longer than the helm-remediator.dev/max-downtime annotation allows. Warnings says why.
                  Such a plan starts only if its ID is approved.
                type: boolean
              message:
                description: Message says in one line what is happening, or how the
                  plan ended.
                type: string
              movesClaims:
                description: MovesClaims is set if nothing has failed, and the plan
                  arms or makes the moves that the HelmRelease's annotation asks for.
                type: boolean
              observedGeneration:
                description: ObservedGeneration is the generation that the controller
                  last saw.
                format: int64
                type: integer
              outages:
                description: Outages describe what the half-applied upgrade has broken,
                  such as a Service that has no endpoints.
                items:
                  type: string
                type: array
              parent:
                description: |-
                  Parent is the HelmRelease, as namespace/name, whose chart leads to this one. If it has stalled because of this
                  release, the controller retries it after the plan has succeeded.
                type: string
              phase:
                description: Phase is AwaitingApproval, Blocked, Running, Succeeded,
                  Failed, Aborted or Superseded.
                enum:
                - AwaitingApproval
                - Blocked
                - Running
                - Succeeded
                - Failed
                - Aborted
                - Superseded
                type: string
              planID:
                description: PlanID names the plan in the helm-remediator.dev/approve
                  annotation. It stays the same when Flux retries.
                type: string
              problems:
                description: Problems are other reasons why the plan cannot run, each
                  with what to change.
                items:
                  type: string
                type: array
              progress:
                description: Progress measures the copy that is under way.
                properties:
                  activity:
                    description: Activity is scanning, copying or verifying.
                    type: string
                  bytesDone:
                    description: BytesDone is how many bytes this activity has dealt
                      with so far.
                    format: int64
                    type: integer
                  bytesTotal:
                    description: BytesTotal is how many bytes this activity has to
                      deal with, as far as is known.
                    format: int64
                    type: integer
                  claim:
                    description: Claim is the name of the claim that is being copied.
                    type: string
                required:
                - bytesDone
                - bytesTotal
                - claim
                type: object
              releaseRecovered:
                description: |-
                  ReleaseRecovered is true once the release has been Ready after the plan ended.
                  Until then, a Failed or Aborted plan keeps standing consent from starting another.
                type: boolean
              releaseUID:
                description: ReleaseUID is the UID of the HelmRelease that the plan
                  was made for.
                type: string
              remedies:
                description: Remedies lists the plan's remedies, in the format of
                  the helm-remediator.dev/allow annotation.
                type: string
              restore:
                description: |-
                  Restore names the backup claim, as namespace/name, whose data the plan restores.
                  Such a plan starts only if its ID is approved.
                type: string
              retried:
                description: Retried is true once somebody has permitted another attempt
                  after this Failed or Aborted plan.
                type: boolean
              run:
                description: Run is the controller's own record of a plan that has
                  started.
                properties:
                  awaitsUser:
                    description: |-
                      AwaitsUser is set when the plan asks a person to stop a workload that another controller owns. It stays set until
                      that workload runs again, or the plan ends.
                    type: boolean
                  awaitsWindow:
                    description: AwaitsWindow is set while the plan waits for the
                      release's maintenance window.
                    type: boolean
                  flags:
                    additionalProperties:
                      type: string
                    description: |-
                      Flags are the settings with which the plan started, such as default-service-account. The plan keeps them even
                      if helm-controller's flags change.
                    type: object
                  holdDigest:
                    description: HoldDigest is a digest of the parts of the HelmRelease's
                      spec that the plan depends on. Other parts may change.
                    type: string
                  holdGeneration:
                    description: HoldGeneration is the HelmRelease's generation once
                      the controller has suspended it.
                    format: int64
                    type: integer
                  inputs:
                    description: Inputs is a digest of the chart's version and the
                      values that Flux had attempted when the plan was confirmed.
                    type: string
                  notBefore:
                    description: NotBefore is the earliest start of the next round
                      after that.
                    format: date-time
                    type: string
                  notes:
                    additionalProperties:
                      type: string
                    description: Notes are what the steps record before they make
                      a change, such as a replica count to restore.
                    type: object
                  overtaken:
                    description: Overtaken counts how often the plan has disrupted
                      its application, and has then given way to a newer chart, values
                      or spec.
                    type: integer
                  retreat:
                    description: Retreat is set while steps are undone in order to
                      be tried again.
                    properties:
                      cause:
                        description: Cause names what has got in the way.
                        type: string
                      to:
                        description: To is the ID of the step from which the plan
                          will go on.
                        type: string
                    required:
                    - cause
                    - to
                    type: object
                  retreats:
                    description: Retreats counts how often steps have been undone
                      in order to be tried again.
                    type: integer
                  revision:
                    description: Revision is the newest Helm revision before the retry.
                    type: integer
                  round:
                    description: Round begins at 1, and grows whenever a plan that
                      was set aside is taken up again.
                    type: integer
                  setAside:
                    description: |-
                      SetAside is set while a plan that has begun does not hold its release. It waits for its window, or it is Superseded
                      and goes on if Flux's next attempt meets the same blockers.
                    type: boolean
                  shield:
                    description: |-
                      Shield is set if Git would undo the suspension. The controller then makes the release's Kustomization ignore
                      the release while it is suspended.
                    properties:
                      generation:
                        description: Generation is the Kustomization's generation
                          when the release was suspended.
                        format: int64
                        type: integer
                      kustomization:
                        description: Kustomization names the Kustomization, as namespace/name.
                        type: string
                      revision:
                        description: Revision is the revision of the Kustomization's
                          source when the release was suspended.
                        type: string
                      unpruned:
                        description: Unpruned is set if the Kustomization has dropped
                          the release while ignoring it. Flux will then never delete
                          the release.
                        type: boolean
                    required:
                    - generation
                    - kustomization
                    - revision
                    type: object
                  shortfall:
                    description: Shortfall names a step whose change has not taken
                      effect, as when a claim has not grown. The plan then ends as
                      Failed.
                    type: string
                  stage:
                    description: Stage is Holding, Repairing, Retrying, Verifying
                      or Releasing.
                    enum:
                    - Holding
                    - Repairing
                    - Retrying
                    - Verifying
                    - Releasing
                    type: string
                  stop:
                    description: Stop is set once the plan is ending early.
                    properties:
                      cause:
                        description: Cause names what went wrong, or who stopped the
                          plan.
                        type: string
                      disruptedAt:
                        description: DisruptedAt is when such a plan had begun to
                          disrupt its application, if it had.
                        format: date-time
                        type: string
                      overtaken:
                        description: Overtaken is set if the cause is a newer chart,
                          values or spec.
                        type: boolean
                      phase:
                        description: Phase is the phase that the plan will end in.
                          It is AwaitingApproval if the plan only stops until its
                          window opens.
                        enum:
                        - AwaitingApproval
                        - Blocked
                        - Running
                        - Succeeded
                        - Failed
                        - Aborted
                        - Superseded
                        type: string
                    required:
                    - cause
                    - phase
                    type: object
                  stuck:
                    description: Stuck says why the plan needs a person, if it does.
                      It is a heading in docs/recovery.md.
                    type: string
                required:
                - holdGeneration
                - stage
                type: object
              scope:
                description: Scope records what an approval of the plan's ID allows.
                  A plan that would do more gets another ID.
                properties:
                  change:
                    description: Change identifies the blockers with their remedies.
                      For most plans it is the plan's ID.
                    type: string
                  disruptions:
                    description: Disruptions are the IDs of the steps that users could
                      notice, or that cannot be taken back.
                    items:
                      type: string
                    type: array
                required:
                - change
                type: object
              startsEmpty:
                description: |-
                  StartsEmpty is set if nothing will mount one of the claims after the upgrade. Warnings names that claim.
                  Such a plan starts only if its ID is approved.
                type: boolean
              steps:
                description: Steps are the plan's steps, in order.
                items:
                  description: Step is one step of a plan.
                  properties:
                    id:
                      description: |-
                        ID identifies the step in its plan, and stays the same in every version. Plans that the first
                        released version stored have no step IDs.
                      type: string
                    kept:
                      description: Kept is set if the step's work, such as a first
                        copy, stays in place while the plan is set aside.
                      type: boolean
                    left:
                      description: Left is set if the step has left something alone,
                        instead of starting it or putting it back. Message says what.
                      type: boolean
                    message:
                      description: Message says what the step waits for, or what it
                        did.
                      type: string
                    name:
                      description: Name says what the step does.
                      type: string
                    routine:
                      description: Routine marks a check or a piece of housekeeping,
                        which a summary can leave out.
                      type: boolean
                    startedAt:
                      description: StartedAt is when the step began.
                      format: date-time
                      type: string
                    state:
                      description: State is Pending, Running, Done, Undoing or Undone.
                      enum:
                      - Pending
                      - Running
                      - Done
                      - Undoing
                      - Undone
                      type: string
                    updatedAt:
                      description: |-
                        UpdatedAt is the time from which the step's time limit counts. That is when the step last made progress, or
                        when the grace period ends of a pod that it waits for.
                      format: date-time
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              unchecked:
                description: Unchecked lists the release's objects that could not
                  be checked for lack of permission. They could be blockers too.
                items:
                  type: string
                type: array
              undelivered:
                description: Undelivered are events that the API server has not accepted
                  yet, oldest first. The controller keeps trying.
                items:
                  description: Event is an event that waits to be written.
                  properties:
                    detail:
                      description: Detail is set for a minor event, which is written
                        on the Remediation instead of the HelmRelease.
                      type: boolean
                    key:
                      description: Key determines the event's name, so that the event
                        is written only once.
                      type: string
                    message:
                      description: Message is the event's message.
                      type: string
                    reason:
                      description: Reason is the event's reason.
                      type: string
                    time:
                      description: Time is when it happened.
                      format: date-time
                      type: string
                    type:
                      description: Type is Normal or Warning.
                      type: string
                  required:
                  - key
                  - message
                  - reason
                  - time
                  - type
                  type: object
                type: array
              underway:
                description: Underway is set if Helm is still waiting for the upgrade's
                  objects. The plan then runs without waiting for the timeout.
                type: boolean
              waitReason:
                description: |-
                  WaitReason says why a plan in the phase AwaitingApproval has not started: NoConsent, DiagnoseOnly, EarlierAttempt,
                  ReleaseNotCurrent, Paused, WindowClosed, WindowInvalid, NoSlot, BackOff or Recheck.
                type: string
              warnings:
                description: Warnings are what you should know before you approve.
                  They do not keep the plan from running.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
