package controller_test

import (
	"github.com/helm-remediator/helm-remediator/cli"
	"github.com/helm-remediator/helm-remediator/controller"
)

func init() { controller.RunCLI = cli.Run }
