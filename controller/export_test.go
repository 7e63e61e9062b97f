package controller

import "io"

// RunCLI is package cli's Run, which imports this package, and so is set by a test outside it.
var RunCLI func(args []string, in io.Reader, out, errOut io.Writer) int
