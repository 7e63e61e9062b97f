accessMode: ReadWriteOnce
storageClass: standard
# Where set, every object gets this as a label, so that a later upgrade has a field to drop.
tier: ""
