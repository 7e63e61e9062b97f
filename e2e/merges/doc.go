// Package merges tests check against Flux. A seed draws a repository and a pull request. The test installs the repository,
// runs check --checkout on the pull request, merges it, and compares the verdict with what then happens.
//
// Nothing here predicts what Flux will do, and nothing is shared with check's code.
package merges
