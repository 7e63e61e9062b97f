apiVersion: v2
name: harbor
description: The shape of Harbor's storage, with BusyBox in place of its programs.
version: 1.0.0
