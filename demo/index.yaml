apiVersion: v1
entries:
  harbor:
    - {apiVersion: v2, name: harbor, version: 1.0.0, urls: [harbor.tgz]}
