# none, claim, existing, or template for a StatefulSet.
storage: none
claim: data
accessMode: ReadWriteOnce
size: 1Gi
class: standard
# The claim's helm.sh/resource-policy.
policy: delete
# What the StatefulSet does with claims that it no longer needs.
retention: Retain
tier: web
# clustered or headless.
service: clustered
replicas: 1
image: app:v1
note: one
# none, or the command of a Job.
job: none
# none, migrate, invalid, leftover or claim.
hook: none
