apiVersion: v2
name: helm-remediator
description: Repairs Flux HelmReleases that are stuck on an immutable field, and migrates their claims with the data
type: application
# make release sets both, and the image in the values.
version: 0.1.0
appVersion: dev
