// Package transfer copies one volume to another and verifies the copy.
//
// A run of the mover is a pass. A pass makes one or more rounds. Each round walks both volumes, has rsync copy what
// differs, and then compares each copy with its source.
//
// An entry's stamp is its inode number and its ctime. A proof is the pair of stamps that an entry and its copy had when
// they were found equal. The manifest keeps the proofs on the target, so that a later round can skip every entry whose
// stamps have not changed. That is why the final pass is short.
package transfer
