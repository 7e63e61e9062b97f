package driver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// brick is a real GlusterFS server for one volume. It listens on a Unix socket, and has no management daemon.
type brick struct {
	dir    string
	server *exec.Cmd
}

// volfile stacks translators, each on the one before. A layer is a type and its options.
func volfile(layers ...[]string) []byte {
	var text strings.Builder
	for i, layer := range layers {
		fmt.Fprintf(&text, "volume layer%d\n  type %s\n", i, layer[0])
		for _, option := range layer[1:] {
			fmt.Fprintf(&text, "  option %s\n", option)
		}
		if i > 0 {
			fmt.Fprintf(&text, "  subvolumes layer%d\n", i-1)
		}
		text.WriteString("end-volume\n")
	}
	return []byte(text.String())
}

func startBrick(data string) (_ *brick, err error) {
	b := &brick{}
	if b.dir, err = os.MkdirTemp("", "brick"); err != nil {
		return nil, err
	}
	socket, unix := filepath.Join(b.dir, "socket"), "transport.address-family unix"
	if err := errors.Join(namespace(os.Getpid()).addGlusterPlugins(),
		os.WriteFile(b.dir+"/server", volfile(
			[]string{"storage/posix", "directory " + data}, []string{"features/access-control"}, []string{"features/locks"},
			[]string{"performance/io-threads"},
			[]string{"protocol/server", "transport-type socket", unix, "transport.socket.listen-path " + socket, "auth.login.layer3.allow test", "auth.login.test.password test"},
		), 0o600),
		// These are the caches that a volume has by default.
		os.WriteFile(b.dir+"/client", volfile(
			[]string{"protocol/client", "transport-type socket", unix, "transport.socket.connect-path " + socket, "remote-host localhost",
				"remote-subvolume layer3", "username test", "password test"},
			[]string{"performance/write-behind"}, []string{"performance/open-behind"}, []string{"performance/quick-read"}, []string{"performance/md-cache"},
		), 0o600)); err != nil {
		return nil, err
	}
	b.server = exec.Command("glusterfsd", "--no-daemon", "--volfile", b.dir+"/server", "--log-file", b.dir+"/log")
	if err := b.server.Start(); err != nil {
		return nil, err
	}
	if wait.PollUntilContextTimeout(context.Background(), 20*time.Millisecond, 20*time.Second, true, func(context.Context) (bool, error) {
		_, err := os.Stat(socket)
		return err == nil, nil
	}) != nil {
		log, _ := os.ReadFile(b.dir + "/log")
		return nil, errors.Join(fmt.Errorf("glusterfsd does not listen: %s", log), b.stop())
	}
	return b, nil
}

// mount leaves a client behind, which ends when it is unmounted.
func (b *brick) mount(ns namespace, path string) error {
	if err := ns.addGlusterPlugins(); err != nil {
		return err
	}
	return ns.run("glusterfs", "--acl", "--volfile", b.dir+"/client", "--log-file", b.dir+"/log", path)
}

func (b *brick) stop() error {
	if b == nil {
		return nil
	}
	_, _ = b.server.Process.Kill(), b.server.Wait()
	return os.RemoveAll(b.dir)
}

// addGlusterPlugins shows the unpacked translators at the one path where the programs look for them.
func (ns namespace) addGlusterPlugins() error {
	program, err := exec.LookPath("glusterfsd")
	if err != nil {
		return err
	}
	root := filepath.Join(filepath.Dir(program), "../gluster/plugins")
	found, err := filepath.Glob(root + "/usr/lib/*")
	if len(found) != 1 {
		return errors.Join(err, errors.New("GlusterFS is not among the test tools: run make tools"))
	}
	lib := strings.TrimPrefix(found[0], root)
	if mounted, err := ns.has(lib); mounted || err != nil {
		return err
	}
	return ns.run("mount", "--types", "overlay", "--options", "lowerdir="+found[0]+":"+lib, "overlay", lib)
}
