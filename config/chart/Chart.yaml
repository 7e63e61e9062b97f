apiVersion: v2
name: helm-remediator
description: Repairs Flux HelmReleases that are stuck on an immutable field
type: application
version: 0.1.0
