// No test that runs under the race detector uses the command line, whose libraries take long to compile for it.
//go:build !race

package controller_test

import (
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/cli"
)

func init() { controller.RunCLI = cli.Run }
