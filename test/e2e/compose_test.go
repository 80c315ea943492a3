package e2e

import (
	"archive/tar"
	"debug/buildinfo"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

const composedWorkload = "version: 1\nworkloads:\n  default:\n    compose: compose.yaml\n"

// importShell stores an image that serves a shell on port 7000.
func importShell(t *testing.T, r *rig.Rig) {
	t.Helper()
	link := rig.Entry{Header: tar.Header{Name: "var/run", Typeflag: tar.TypeSymlink, Linkname: "/run"}}
	image := rig.Busybox(t, "shell:test", rig.Dir("run"), link)
	image.Config.Config.Cmd = []string{"/bin/busybox", "nc", "-ll", "-p", "7000", "-e", "/bin/sh"}
	r.Import(image)
}

func TestComposeServicesGetWhatTheFileSaysAndNoMore(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("compose.yaml", `
services:
  app:
    build: .
    depends_on: {migrate: {condition: service_completed_successfully}}
  db:
    image: shell:test
    privileged: true
    container_name: shop-db
    ports: ["7001:7000"]
    env_file: [.env, db.env]
    environment: {PASSWORD: "${PASSWORD:-dev}"}
    healthcheck: {test: test -e /seed/01.sql, interval: 1m}
    volumes: [./seed:/seed, ./data:/var/lib/postgresql/data, shared:/shared, ../outside:/outside, /seed/cache]
    secrets: [token]
    configs: [{source: settings, target: /var/run/db.conf}]
  migrate:
    image: shell:test
    command: sh -c 'echo "echo migrated > /var/lib/postgresql/data/table; exit" | busybox nc db 7000 && echo $$PWD > /shared/note'
    working_dir: /shared
    volumes: [shared:/shared]
    depends_on: {db: {condition: service_healthy}}
volumes: {shared: }
secrets: {token: {file: token.txt}}
configs: {settings: {content: "inline\n"}}
`)
		r.Write("supervisor.yaml", composedWorkload+"    hide: [.env, seed/private]\n")
		for name, content := range map[string]string{
			".env": "PASSWORD=made-up-4c1d09e7b2", "db.env": "NAME=shop", "token.txt": "a token", "../outside/file": "outside",
			"seed/01.sql": "seed", "seed/private": "private", "data/table": "the user's",
		} {
			r.Write(name, content+"\n")
		}
		become()
		importShell(t, r)
		r.Run("run", "--", "true").Want(125, "needs your trust")
		if said := r.Run("trust").Want(0).Stdout; !strings.Contains(said, "service db: image shell:test, localhost:7001, variables NAME PASSWORD, reads token.txt seed/01.sql") {
			t.Errorf("trust: %s", said)
		}
		r.Shell(askService+`ask localhost:7001 'echo $NAME $PASSWORD; cat /var/lib/postgresql/data/table /shared/note /run/secrets/token /run/db.conf'
			ask shop-db:7000 '{ cat /seed/* /outside/file; echo changed > /seed/01.sql || echo read-only; touch /seed/cache/new && echo cached; } 2>/dev/null'`).
			Want(0, "app is left out", "db runs without privileged", "your own value of PASSWORD is not used").
			Prints("shop dev\nmigrated\n/shared\na token\ninline\nseed\nread-only\ncached\n")
		if left := r.Host("cat data/* seed/01.sql; ls seed"); left != "the user's\nseed\n01.sql\nprivate\n" {
			t.Errorf("the workspace has %q", left)
		}
		const edit = `for f in compose.yaml compose.override.yaml db.env seed/01.sql; do (echo '#' >> $f) 2>/dev/null && echo $f; done`
		r.Shell(edit).Want(0).Prints("seed/01.sql\n")
		r.Host("echo '# edited' >> compose.yaml")
		r.Run("run", "--", "true").Want(125, "compose.yaml needs your trust")
		r.WantClean()
	})
}

func TestAHiddenFileReachesNoServiceByAnotherName(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", composedWorkload)
	r.Write("compose.yaml", `services: {db: {image: "shell:test", env_file: db.env, expose: [7000]}}`)
	r.Write("db.env", "WORD=private\n")
	importShell(t, r)
	const ask = askService + `ask db:7000 'echo $WORD'`
	r.Shell(ask, ownFile).Want(0).Prints("private\n")
	for _, link := range []string{"ln -f", "ln -sf"} {
		r.Host("rm -f .env; " + link + " db.env .env")
		r.Shell(ask, ownFile, "--hide", ".env").Want(125, "db.env, which is a hidden file by another name").Prints("")
	}
}

func TestAUnitCannotChooseTheServicesOfANamedFile(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", composedWorkload+"  plain: {}\n")
	r.Write("compose.yaml", `services: {db: {image: "shell:test", environment: [WORD=first], expose: [7000]}}`)
	importShell(t, r)
	const ask = askService + `ask db:7000 'echo $WORD'`
	r.Shell(ask, ownFile).Want(0).Prints("first\n")
	r.Run("run", ownFile, "plain", "--", "sed", "-i", "s/first/second/", "compose.yaml").Want(0)
	r.Shell(ask, ownFile).Want(0, "the earlier services").Prints("first\n")
	r.Run("trust").Want(0)
	r.Shell(ask, ownFile).Want(0).Prints("second\n")
}

func TestFromAComposeFileToAUnitInAWorktree(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	registry := startRegistry(r)
	blobs := rig.Blobs{}
	image := rig.Busybox(t, "")
	image.Config.Config.Cmd = []string{"/bin/busybox", "nc", "-ll", "-p", "7000", "-e", "/bin/sh"}
	registry.push(blobs, blobs.AddImage(t, image), "1")
	login := base64.StdEncoding.EncodeToString([]byte("me:" + registryPassword))
	r.Host(fmt.Sprintf(`mkdir -p ~/.docker && echo '{"auths":{%q:{"auth":%q}}}' > ~/.docker/config.json`, registry.address, login))
	ref := registry.address + "/team/tools:1"
	r.Write("docker-compose.yml", fmt.Sprintf("services:\n  app: {build: ., image: %q}\n  db: {image: %q, ports: ['7000:7000']}\n", registry.address+"/team/app", ref))
	r.Host("git init -q && git add -A && git -c user.name=u -c user.email=u@example.com commit -qm shop")
	r.Run("init").Want(0, `uncomment "compose"`)
	r.Host("sed -i 's/# compose:/compose:/' supervisor.yaml")
	if said := r.Run("check").Want(0).Stdout; !strings.Contains(said, "not stored: "+ref+";") || !strings.Contains(said, "not trusted:") {
		t.Errorf("check: %s", said)
	}
	r.Run("image", "pull").Want(125, "needs your trust")
	r.Run("trust").Want(0)
	r.Shell("true").Want(125, "supervisor image pull")
	if said := r.Run("image", "pull").Want(0).Stdout; !strings.HasPrefix(said, ref+" sha256:") || strings.Count(said, "\n") != 1 {
		t.Errorf("pull: %s", said)
	}
	r.Run("image", "pull", "-w", "default").Want(0).Prints("no image is missing\n")
	r.Shell(askService+"ask localhost:7000 'echo served'", "--worktree", "agent").Want(0).Prints("served\n")
}

func TestAComposeFileGivesRealDatabases(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("test_shop.py", shopFile(t, "test_shop.py"))
	r.Write("supervisor.yaml", composedWorkload+"    hide: [.env]\n    env: {POSTGRES_PASSWORD: dev}\n")
	r.Write(".env", "POSTGRES_PASSWORD=made-up-8f3a61c07d\n")
	r.Write("data/PG_VERSION", "the user's\n")
	r.Write("compose.yaml", `
services:
  db:
    image: postgres:test
    env_file: .env
    ports: ["5432:5432"]
    volumes: [./data:/var/lib/postgresql/data]
    healthcheck: {test: "test -S /var/run/postgresql/.s.PGSQL.5432", interval: 10s, retries: 20}
  cache:
    image: redis:test
    volumes: [./redis:/data]
`)
	r.Unprivileged()
	importDatabases(t, r)
	r.Shell("echo | /usr/bin/python3 -B -m unittest", ownFile).Want(0, "Ran 4 tests", "OK", "nothing blocked")
	if left := r.Host("cat data/*; ls"); left != "the user's\ncompose.yaml\ndata\nsupervisor.yaml\ntest_shop.py\n" {
		t.Errorf("the workspace has %q", left)
	}
}

func TestAFailedComposeServiceComesWithTheNotice(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", composedWorkload+"    hide: [.env]\n")
	r.Write(".env", "PASSWORD=made-up-4c1d09e7b2\n")
	r.Write("compose.yaml", `services: {db: {image: "shell:test", env_file: .env, expose: [1], command: [sh, -c, 'test "$$PASSWORD"']}}`)
	importShell(t, r)
	r.Shell("true", ownFile).Want(125, "the service db exited with 1", "./.env is not read, since it is hidden")
}

func TestTheComposeFileFollowsGit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", composedWorkload)
	r.Write("compose.yaml", "services: {app: {build: .}}\n")
	r.Host(`git init -qb main && git config user.name u && git config user.email u@example.com && git add -A && git commit -qm first
		git switch -qc next && echo '# more' >> compose.yaml && git commit -qam second && git switch -q main`)
	r.Run("trust").Want(0)
	r.Shell("git merge -q next && tail -1 compose.yaml").Want(0, "nothing blocked").Prints("# more\n")
	r.Shell("true").Want(125, "compose.yaml needs your trust")
}

// It compiles its own schemas at every start of a program that imports it, as compose-go's loader does.
func TestTheBinaryHasNoSchemaChecker(t *testing.T) {
	t.Parallel()
	info, err := buildinfo.ReadFile(rig.Binary)
	rig.Must(t, err)
	if modules := info.String(); !strings.Contains(modules, "compose-go") || strings.Contains(modules, "jsonschema") {
		t.Error(modules)
	}
}
