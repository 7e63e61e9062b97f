package main

import (
	"context"
	"debug/buildinfo"
	"os"
	"path/filepath"
	"time"
)

// program is the compiled command for one platform.
type program struct {
	platform
	Data   []byte
	Commit string // empty outside Git
	// Time is the commit's, so that building again gives the same files.
	Time time.Time
}

func (p platform) programName() string {
	if p.OS == "windows" {
		return project + ".exe"
	}
	return project
}

func compile(ctx context.Context, r release, p platform, work string) (program, error) {
	path := filepath.Join(work, p.OS+"-"+p.Arch)
	err := run(ctx, []string{"CGO_ENABLED=0", "GOOS=" + p.OS, "GOARCH=" + p.Arch},
		"go", "build", "-trimpath", "-ldflags=-s -w -X "+module+"/internal/cli.version="+r.Version, "-o", path, ".")
	if err != nil {
		return program{}, err
	}
	info, err := buildinfo.ReadFile(path)
	if err != nil {
		return program{}, err
	}
	// A zip file knows no earlier year.
	built := program{platform: p, Time: time.Date(1980, time.January, 1, 0, 0, 0, 0, time.UTC)}
	for _, setting := range info.Settings {
		switch setting.Key {
		case "vcs.revision":
			built.Commit = setting.Value
		case "vcs.time":
			if built.Time, err = time.Parse(time.RFC3339, setting.Value); err != nil {
				return program{}, err
			}
		}
	}
	built.Data, err = os.ReadFile(path)
	return built, err
}
