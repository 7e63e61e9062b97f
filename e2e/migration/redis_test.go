//go:build e2e

package migration

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/helm-remediator/helm-remediator/e2e/charts"
	"github.com/helm-remediator/helm-remediator/e2e/fixture"
	"github.com/helm-remediator/helm-remediator/e2e/harness"
	"github.com/helm-remediator/helm-remediator/e2e/provisioner"
)

// redisYAML passes the restricted level. It rewrites its log often, so that files come and go under the warm copy.
const redisYAML = `apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 999, runAsGroup: 999, fsGroup: 2000, seccompProfile: {type: RuntimeDefault}}
      containers:
      - name: redis
        image: ` + harness.RedisImage + `
        args: [--dir, /data, --protected-mode, "no", --appendonly, "yes", --appendfsync, always, --aof-load-truncated, "no",
          --auto-aof-rewrite-min-size, 4kb, --auto-aof-rewrite-percentage, "20"]
        securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        readinessProbe: {tcpSocket: {port: 6379}, periodSeconds: 1}
        volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec:
  selector: {app: redis}
  ports: [{port: 6379}]
`

// redisLoad sets the keys key-N to value-N, and remembers those that Redis acknowledges.
type redisLoad struct {
	mu           sync.Mutex
	acknowledged []int
}

func (l *redisLoad) run(ctx context.Context, address string) {
	for n := 0; ctx.Err() == nil; n++ {
		if redisSet(address, n) {
			l.mu.Lock()
			l.acknowledged = append(l.acknowledged, n)
			l.mu.Unlock()
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func redisSet(address string, n int) bool {
	connection, err := net.DialTimeout("tcp", address, 250*time.Millisecond)
	if err != nil {
		return false
	}
	defer func() { _ = connection.Close() }()
	_ = connection.SetDeadline(time.Now().Add(10 * time.Second))
	_, _ = fmt.Fprintf(connection, "SET key-%[1]d value-%[1]d\r\n", n)
	answer, _ := bufio.NewReader(connection).ReadString('\n')
	return answer == "+OK\r\n"
}

func (l *redisLoad) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acknowledged)
}

func (l *redisLoad) waitMore(f *fixture.Fixture, n int) {
	f.T.Helper()
	goal := l.count() + n
	f.WaitUntil("Redis to acknowledge writes", func(g Gomega) { g.Expect(l.count()).To(BeNumerically(">=", goal)) })
}

// The restricted level leaves the mover only Redis's user and fsGroup.
func TestRedisMigratesUnderLoad(t *testing.T) {
	f := fixture.UnderOneHelm(t, harness.Options{Restricted: true})
	chart := func(class string) harness.Chart {
		return harness.Templates(redisYAML, harness.Claim("data", class, charts.RWO, "1Gi"))
	}
	f.Install(chart(provisioner.Standard), f.OwnController(), fixture.Allow("migrate-pvc"))
	redis := func(command ...string) string {
		return f.Exec("deployment/redis", append([]string{"redis-cli"}, command...)...)
	}

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var load redisLoad
	var running sync.WaitGroup
	before, address := f.Baseline(), f.ServiceAddress("redis")
	running.Go(func() { load.run(ctx, address) })
	load.waitMore(f, 150)
	early := load.count()

	f.Publish(chart(provisioner.Late))
	f.Repaired()
	before.Intact()
	load.waitMore(f, 20)
	stop()
	running.Wait()
	f.Expect(f.Claim("data").Spec.VolumeName).NotTo(Equal(before.Volumes["data"].Name))
	t.Logf("Redis acknowledged %d keys, %d of them before the upgrade", load.count(), early)

	for keys := range slices.Chunk(load.acknowledged, 1000) {
		command, values := []string{"MGET"}, []string{}
		for _, n := range keys {
			command, values = append(command, fmt.Sprint("key-", n)), append(values, fmt.Sprint("value-", n))
		}
		f.Expect(strings.Fields(redis(command...))).To(Equal(values))
	}

	redis("CONFIG", "SET", "auto-aof-rewrite-percentage", "0")
	f.WaitUntil("the log to be at rest", func(g Gomega) {
		g.Expect(redis("INFO", "persistence")).To(fixture.Containing("aof_rewrite_in_progress:0", "aof_last_write_status:ok"))
	})
	// The server is its own checker when it is called by this name.
	f.Expect(os.Symlink("/usr/local/bin/redis-server", filepath.Join(f.ClaimDir("data"), "redis-check-aof"))).To(Succeed())
	f.Expect(f.Exec("deployment/redis", "/data/redis-check-aof", "/data/appendonlydir/appendonly.aof.manifest")).To(
		ContainSubstring("All AOF files and manifest are valid"))
}
