package e2e

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func postgresDir(t *testing.T) string {
	t.Helper()
	dirs, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	if len(dirs) == 0 {
		t.Fatal("Postgres is not installed; run make test-tools")
	}
	return dirs[0]
}

func shopFile(t *testing.T, name string) string {
	t.Helper()
	content, err := os.ReadFile("testdata/shop/" + name)
	rig.Must(t, err)
	return string(content)
}

// importDatabases makes images that are laid out as the official ones are, out of Debian's packages.
func importDatabases(t *testing.T, r *rig.Rig) {
	t.Helper()
	bin := postgresDir(t)
	version := filepath.Dir(bin)
	files := rig.Installed(t, "/bin/bash", bin+"/postgres", bin+"/initdb", bin+"/pg_ctl", version+"/lib/plpgsql.so", version+"/lib/dict_snowball.so",
		"/usr/share/postgresql/"+filepath.Base(version), "/usr/share/zoneinfo/UTC")
	link := rig.Entry{Header: tar.Header{Name: "var/run", Typeflag: tar.TypeSymlink, Linkname: "/run"}}
	postgres := rig.Busybox(t, "postgres:test", append(files, rig.Dir("run"), link, rig.Program("bin/start-postgres", shopFile(t, "start-postgres")))...)
	config := &postgres.Config.Config
	config.Env = []string{"PATH=/bin:" + bin, "PGDATA=/var/lib/postgresql/data"}
	config.Entrypoint, config.Cmd = []string{"start-postgres"}, []string{"postgres"}
	r.Import(postgres)

	redis := rig.Busybox(t, "redis:test", append(rig.Installed(t, "/usr/bin/redis-server"), rig.Dir("data"))...)
	config = &redis.Config.Config
	config.Cmd, config.WorkingDir, config.ExposedPorts = []string{"/usr/bin/redis-server"}, "/data", map[string]struct{}{"6379/tcp": {}}
	r.Import(redis)
}

func TestThreeWorktreesEachHaveTheirOwnDatabases(t *testing.T) {
	t.Parallel()
	for kind, services := range map[string]string{
		"programs": `
      db:
        command: [sh, -c, 'PATH=` + postgresDir(t) + `:$PATH; initdb -U postgres -N data && exec postgres -D data']
        port: 5432
        timeout: 3m
      cache: {command: [redis-server], port: 6379, timeout: 3m}`,
		"images": `
      db: {image: "postgres:test", env: {POSTGRES_PASSWORD: dev}, port: 5432, timeout: 3m}
      cache: {image: "redis:test", timeout: 3m}`,
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Write("test_shop.py", shopFile(t, "test_shop.py"))
			r.Write(".env", "TOKEN=made-up-8f3a61c07d\n")
			r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default:\n    command: [/usr/bin/python3, -B, -m, unittest]\n    hide: [.env]\n    services:"+services+"\n")
			r.Unprivileged()
			r.Host("git init -q && git add test_shop.py supervisor.yaml && git -c user.name=u -c user.email=u@example.com commit -qm shop")
			if kind == "images" {
				importDatabases(t, r)
				r.Run("run").Want(125, "needs your trust")
				r.Run("trust").Want(0)
			}
			var units []*rig.Background
			for i := range 3 {
				units = append(units, r.Background(r.Command("run", "--worktree", fmt.Sprint("agent", i), "--name", fmt.Sprint("agent", i), "--fail-on", "blocked")))
			}
			for _, unit := range units {
				unit.Await("stocked")
			}
			if listed := r.Run("ps").Want(0).Stdout; strings.Count(listed, "service db") != 3 || strings.Count(listed, "ready") != 6 {
				t.Errorf("ps: %s", listed)
			}
			for _, unit := range units {
				fmt.Fprintln(unit.Input)
			}
			for _, unit := range units {
				unit.Finish().Want(0, "Ran 4 tests", "OK", "nothing blocked")
			}
			r.Run("logs", "agent0", "--service", "db").Want(0, "ready to accept connections")
			if report := r.Run("audit", "agent0").Want(0).Stdout; !strings.Contains(report, "clean") {
				t.Errorf("the audit: %s", report)
			}
			r.Run("audit", "verify").Want(0)
			r.WantClean()
			if left := r.Host("find " + r.Root + " -name PG_VERSION -o -name dump.rdb"); left != "" {
				t.Errorf("left behind: %s", left)
			}
		})
	}
}
