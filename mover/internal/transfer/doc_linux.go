// Package transfer copies one volume to another and verifies the copy.
//
// A run of the mover is a pass. A pass makes one or more rounds. Each round follows renames, walks both volumes, copies what
// differs, and then compares each copy with its source.
//
// An entry's stamp is its inode number and its ctime. A proof is the pair of stamps that an entry and its copy had when
// they were found equal. The manifest keeps the proofs on the target, so that a later round can skip every entry whose
// stamps have not changed. That is why the final pass is short. The manifest also names its origin, the file system whose
// stamps it holds, and the node's boot.
//
// A file whose source has no valid stamp is read again. The manifest has a digest of each verified copy, so the source alone
// is read if the copy is untouched.
//
// The rest extends these proofs to other cases, and each file gives its own reasoning:
//
//   - A witness lets the stamps of a snapshot's clone stand for the source's.
//   - A remote manifest spares the final pass a walk of a target on the network.
//   - The seal of a mover that stands by does that for a local target, as long as a watch shows that nobody has touched it.
//   - Following a rename moves the copy together with its records. It proves nothing by itself.
//   - Checkpoints keep the proofs of a final pass that is ended early.
package transfer
