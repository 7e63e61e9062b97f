package controller_test

import (
	"github.com/helm-remediator/helm-remediator/controller"
	"github.com/helm-remediator/helm-remediator/internal/cli"
)

func init() { controller.RunCLI = cli.Run }
