package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version can be set with the linker's -X flag, where the build has no Git history.
var version string

type versionDocument struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func buildVersion() versionDocument {
	doc := versionDocument{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		if info.Main.Version != "(devel)" {
			doc.Version = cmp.Or(doc.Version, info.Main.Version)
		}
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				doc.Commit = setting.Value
			}
		}
	}
	doc.Version = cmp.Or(doc.Version, "devel")
	return doc
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print this program's version", Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions}
	output := bindFormat(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		doc := buildVersion()
		return output.print(cmd, doc, nil, func(s *screen) { s.line(plain, "%s %s (%s, %s)", programName, doc.Version, doc.Go, doc.Platform) })
	}
	return cmd
}
