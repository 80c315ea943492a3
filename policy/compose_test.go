package policy

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/held"
)

// composed writes a Compose file, and a workload that names it and has these keys too.
func (d *desk) composed(content string, keys ...string) Request {
	d.write("compose.yaml", content)
	return d.workloads("default: {" + strings.Join(append(keys, "compose: compose.yaml"), ", ") + "}")
}

// withoutOrigins returns the services of a policy, for comparing.
func withoutOrigins(p *Policy) []Service {
	for i := range p.Services {
		p.Services[i].Origin = Origin{}
		for j := range p.Services[i].Views {
			p.Services[i].Views[j].Origin = Origin{}
		}
	}
	return p.Services
}

func serviceNames(p *Policy) (names []string) {
	for _, s := range p.Services {
		names = append(names, s.Name)
	}
	return names
}

func oneNotice(t *testing.T, p *Policy, words ...string) {
	t.Helper()
	if len(p.Warnings) != 1 {
		t.Fatalf("got the notices %q, want one", p.Warnings)
	}
	for _, word := range words {
		if !strings.Contains(p.Warnings[0], word) {
			t.Errorf("%q lacks %q", p.Warnings[0], word)
		}
	}
}

func TestComposeGivesServices(t *testing.T) {
	d := newDesk(t)
	d.write("seed/01.sql", "")
	d.write("password.txt", "dev")
	p := d.load(d.composed(`
version: "3.9"
services:
  db:
    image: postgres:${PG:-17}
    restart: unless-stopped
    privileged: false
    labels: {owner: "${NOT_NEEDED:?}"}
    container_name: shop-db
    ports: ["127.0.0.1:5433:5432"]
    expose: [5432, 9000-9001]
    healthcheck: {test: pg_isready, interval: 2s, timeout: 1s, retries: 10, start_period: 4s}
    volumes: [data:/var/lib/postgresql/data, ./seed:/docker-entrypoint-initdb.d]
    tmpfs: [/run:size=1m, /tmp]
    secrets: [password]
    configs: [{source: settings, target: /etc/db.conf}]
  migrate:
    image: host
    entrypoint: sh -c
    command: ["make up"]
    working_dir: /src
    links: ["db:database"]
  cache:
    image: redis
    environment: {A: compose, B: compose}
    depends_on: {migrate: {condition: service_completed_successfully}}
volumes: {data: }
secrets: {password: {file: password.txt}}
configs: {settings: {content: "port=${PORT}"}}
`, "env: {PORT: 1}", "services: {cache: {port: 6379, env: {B: workload}}}"))
	same(t, withoutOrigins(p), []Service{{
		Name: "cache", Image: "redis", Env: map[string]string{"A": "compose", "B": "workload"}, Ports: []ServicePort{{Port: 6379}},
		Timeout: time.Minute, After: []string{"migrate"}, MayEnd: true,
	}, {
		Name: "db", Aliases: []string{"shop-db", "database"}, Image: "postgres:17", Env: map[string]string{},
		Ports: []ServicePort{{5432, 5433}, {Port: 9000}, {Port: 9001}},
		Ready: []string{"/bin/sh", "-c", "pg_isready"}, Warmup: 17 * time.Second, Timeout: 34 * time.Second,
		Views:   []Mount{{Source: d.Dir + "/seed", Target: "/docker-entrypoint-initdb.d"}, {Source: d.Dir + "/password.txt", Target: "/run/secrets/password"}},
		Volumes: []Volume{{"data", "/var/lib/postgresql/data"}, {Target: "/run"}}, Files: []ServiceFile{{"/etc/db.conf", "port=1"}},
	}, {
		Name: "migrate", Image: "docker.io/library/host", Entrypoint: []string{"sh", "-c"}, Command: []string{"make up"}, Dir: "/src",
		Env: map[string]string{}, Timeout: time.Minute, After: []string{"db"}, Once: true, MayEnd: true,
	}})
	same(t, p.Warnings, nil)
}

func TestComposeNamesWhatItDoesNotGrant(t *testing.T) {
	d := newDesk(t)
	must(t, os.Symlink(d.Home, d.Dir+"/out"))
	must(t, syscall.Mkfifo(d.Dir+"/pipe", 0o600))
	d.write("key", "")
	d.write(".git/config", "")
	p := d.load(d.composed(`
include: ["https://example.com/c.yaml", "oci://example.com/c"]
models: {llm: {model: m}}
services:
  db:
    image: postgres
    privileged: true
    cap_add: [SYS_ADMIN]
    devices: [/dev/fuse]
    network_mode: host
    pid: host
    user: root
    not_invented_yet: 1
    hostname: api.example.com
    ports: ["53:53/udp", "10000-20000:10000-20000"]
    volumes: [/var/run/docker.sock:/var/run/docker.sock, ../home:/a:ro, ./out:/b, ./pipe:/c, ./key:/d, ./.git:/e:ro, ./absent.conf:/f.conf, theirs:/g]
    secrets: [vault]
volumes: {theirs: {driver_opts: {type: none, o: bind, device: /etc}}}
secrets: {vault: {external: true}}
`, "hide: [key]", "network: {allow: ['*.example.com']}"))
	same(t, withoutOrigins(p), []Service{{
		Name: "db", Image: "postgres", Env: map[string]string{}, Timeout: time.Minute, MayEnd: true, Volumes: []Volume{{"theirs", "/g"}},
	}})
	oneNotice(t, p, "privileged", "cap_add", "devices", "network_mode", "pid", "user", "not_invented_yet", "host name api.example.com", "53/udp",
		"10000-20000", "docker.sock (it is outside", "/home (it is outside", "./out (it is outside", "./pipe (it is a socket", "./key (it is hidden",
		"./.git (it is hidden", "./absent.conf (it does not exist", "volume theirs", "secrets.vault", `"models"`, "c.yaml is not read, since it is remote", "oci://")
}

func TestComposeChoosesTheServicesThatCanRun(t *testing.T) {
	const content = `
services:
  app: {build: ., environment: {KEY: "${KEY:?}"}, env_file: absent, depends_on: {db: {}, seed: {condition: service_completed_successfully}}}
  proxy: {image: nginx, depends_on: [app]}
  tagged: {build: ., image: "shop:dev"}
  worker: {image: "shop:dev"}
  db: {image: postgres, depends_on: {admin: {required: false}}}
  seed: {image: postgres, profiles: [setup]}
  admin: {image: adminer, profiles: [debug]}
  spare: {image: redis, deploy: {replicas: 0}}
`
	for _, c := range []struct{ keys, stored, want string }{
		{"cache: false", "", "db seed"},
		{"cache: false", "shop:dev", "db seed tagged worker"},
		{"env: {COMPOSE_PROFILES: 'other,debug'}", "", "admin db seed"},
		{"services: {admin: {}, proxy: {}}", "", "admin db proxy seed"},
		{"env: {KEY: k}, services: {app: {image: built}}", "", "app db proxy seed"},
	} {
		d := newDesk(t)
		d.HasImage = func(ref string) bool { return ref == c.stored }
		p := d.load(d.composed(content, c.keys))
		same(t, strings.Join(serviceNames(p), " "), c.want)
		same(t, p.Services[slices.Index(serviceNames(p), "seed")].Once, true)
		if c.want == "db seed" {
			oneNotice(t, p, "app is left out, since it has only build", "proxy is left out, since it needs app", "shop:dev is not stored")
		}
	}
}

func TestABindIsAViewOrAnEmptyVolume(t *testing.T) {
	d := newDesk(t)
	for _, name := range []string{"full/file", "ignored/file", "empty/.gitkeep", ".git/HEAD", ".git/objects/o", ".git/refs/r"} {
		d.write(name, "")
	}
	d.write(".gitignore", "/ignored\n")
	for bind, view := range map[string]bool{
		"./full:/docker-entrypoint-initdb.d": true, "./ignored:/docker-entrypoint-initdb.d": true, "./ignored:/etc/certs": true,
		"./full:/migrations": true, "./full:/var/lib/grafana/dashboards": true, "./full:/opt/keycloak/data/import": true,
		"./full/file:/data/file": true, "./full:/data:ro": true, ".:/data": true, "./full:/import/data": true,
		"./full:/var/lib/postgresql/data": false, "./full:/var/lib/mysql": false, "./full:/data": false, "./full:/data/db": false,
		"./full:/qdrant/storage": false, "./full:/pg": false, "./ignored:/anywhere": false, "./empty:/anywhere": false, "./absent:/anywhere": false,
	} {
		p := d.load(d.composed("services: {db: {image: i, command: load /import/data/file, environment: [PGDATA=/pg/17], volumes: ['" + bind + "']}}"))
		if s := p.Services[0]; len(s.Views)+len(s.Volumes) != 1 || len(s.Views) == 1 != view || view && s.Views[0].Writable {
			t.Errorf("%s: %+v, %+v", bind, s.Views, s.Volumes)
		}
		if told := len(p.Warnings) > 0; told != (!view && !strings.HasPrefix(bind, "./empty") && !strings.HasPrefix(bind, "./absent")) {
			t.Errorf("%s: %q", bind, p.Warnings)
		}
	}
}

func TestAViewMakesRoomForAMountInsideIt(t *testing.T) {
	d := newDesk(t)
	for _, name := range []string{"app/main.js", "app/key", "app/tmp/kept", "app/vendor/lib"} {
		d.write(name, "")
	}
	for inner, want := range map[string][]string{
		"/app/vendor":       {"/app"},
		"/app/node_modules": {"/app/main.js", "/app/tmp", "/app/vendor"},
		"/app/tmp/cache":    {"/app/main.js", "/app/vendor", "/app/tmp/kept"},
	} {
		var got []string
		for _, view := range d.load(d.composed("services: {web: {image: i, volumes: ['./app:/app', "+inner+"]}}", "hide: [app/key]")).Services[0].Views {
			same(t, view.Source, d.Dir+view.Target)
			got = append(got, view.Target)
		}
		same(t, got, want)
	}
}

func TestAServiceGetsOnlyWhatTheUnitCouldRead(t *testing.T) {
	d := newDesk(t)
	d.write(".env", "PASSWORD=private\nSAME=dev\n")
	d.write(".env.bak", "COPY=private\n")
	d.write("../home/vars", "OUTSIDE=private\n")
	d.write("../home/more.yaml", "services: {db: {environment: {INCLUDED: private}}}")
	d.write("compose.override.yml", "services: {db: {environment: {OVERRIDE: private}}}")
	must(t, os.Symlink(".env", d.Dir+"/linked"))
	must(t, os.Symlink("../home/vars", d.Dir+"/out"))
	const content = `
include: [../home/more.yaml]
services:
  db:
    image: i
    env_file: [.env, .env.bak, linked, out, ../home/vars]
    environment: ["A=${PASSWORD:-dev}", "B=${SAME:-dev}", "C=$EDITOR", EDITOR, "D=${NOWHERE}"]`
	p := d.load(d.composed(content, "hide: [.env, compose.override.yml]"))
	same(t, p.Services[0].Env, map[string]string{"A": "dev", "B": "dev", "C": "", "D": ""})
	same(t, len(p.Compose), 1)
	oneNotice(t, p, "your own value of EDITOR, PASSWORD is not used", "no value for NOWHERE", "./.env is not read, since it is hidden", "vars is not read, since it is outside")
	if strings.Contains(p.Warnings[0], "private") {
		t.Error(p.Warnings[0])
	}

	p = d.load(d.composed(strings.Replace(content, ", out, ../home/vars", "", 1), "env: {EDITOR: , SAME: mine}"))
	same(t, p.Services[0].Env, map[string]string{
		"A": "private", "B": "mine", "C": "vi", "D": "", "EDITOR": "vi", "PASSWORD": "private", "SAME": "dev", "COPY": "private", "OVERRIDE": "private",
	})
	p = d.load(d.composed("services: {db: {image: i, env_file: .env}}", "hide: [.env, compose.override.yml]", "env: {PASSWORD: dev, PATH: /opt}"))
	same(t, p.Services[0].Env, map[string]string{"PASSWORD": "dev"})
	d.refuses(d.composed(content, "hide: [compose.yaml]"), "compose.yaml: it is hidden")
	d.refuses(d.composed("services: {db: {extends: {file: ../home/more.yaml, service: db}}}"), "outside the workspace")
}

func TestComposeFilesAreProtectedAndNeedTrust(t *testing.T) {
	d := newDesk(t)
	files := map[string]string{
		"compose.yaml":          "include: [infra/more.yaml]\nservices: {db: {extends: {file: base.yaml, service: db}, env_file: db.env}}\n",
		"compose.override.yaml": "services: {db: {ports: [1]}}\n",
		"infra/more.yaml":       "services: {cache: {image: redis}}\n",
		"base.yaml":             "services: {db: {image: 'postgres:$PG'}}\n",
		"db.env":                "A=1\n",
		".env":                  "PG=17\n",
	}
	for name, content := range files {
		d.write(name, content)
	}
	d.workloads("default: {compose: compose.yaml}", "plain: {}")
	d.refuses(Request{}, "compose needs your trust")
	file, err := Open("", d.Dir)
	must(t, err)
	must(t, file.Trust(d.Caller))
	d.refuses(Request{}, "needs your trust, since services come from it")
	p, err := file.Check(Request{}, d.Caller)
	must(t, err)
	must(t, file.TrustCompose(p, d.Caller))
	for name, content := range files {
		if !slices.ContainsFunc(d.load(Request{}).Protect, func(r Rule) bool { return r.Pattern == name }) {
			t.Errorf("%s is not protected", name)
		}
		path := d.write(name, content+"# edited\n")
		d.refuses(Request{}, path+" needs your trust")
		d.load(Request{Workload: "plain"})
		d.write(name, content)
	}
	must(t, file.Distrust(d.Caller))
	must(t, file.Trust(d.Caller))
	d.refuses(Request{}, "needs your trust")
}

func TestComposeFilesReadAsPeopleSaveThem(t *testing.T) {
	d := newDesk(t)
	must(t, syscall.Mkfifo(d.Dir+"/.env", 0o600))
	for _, end := range []string{"\n", "\r\n", "\r"} {
		saved := func(lines ...string) string { return "\ufeff" + strings.Join(lines, end) + end }
		d.write("db.env", saved("# note", "A=1", `B="two words"`))
		d.write("raw.env", saved("# note", `C="$kept"`))
		p := d.load(d.composed(saved("services:", "  db:", "    image: i${TAG:-}", "    env_file: [db.env, {path: raw.env, format: raw}]")))
		same(t, p.Services[0].Env, map[string]string{"A": "1", "B": "two words", "C": `"$kept"`})
	}
}

func TestADotenvThatGivesNothingIsLeftAlone(t *testing.T) {
	d := newDesk(t)
	d.write(".env", "FOR_THE_APP=1\n")
	p := d.load(d.composed("services: {db: {image: 'postgres:${PG:-17}'}}"))
	same(t, len(p.Compose), 1)
	same(t, slices.ContainsFunc(p.Protect, func(r Rule) bool { return r.Pattern == ".env" }), false)
}

func TestAWorktreeHasTheServicesOfItsOrigin(t *testing.T) {
	d := newDesk(t)
	d.composed("services: {db: {image: committed}}")
	tree := filepath.Dir(d.Dir) + "/tree"
	git := exec.Command("sh", "-c", "git init -q && git add -A && git -c user.name=u -c user.email=u@example.com commit -qm a && git worktree add -q "+tree)
	git.Dir, git.Env = d.Dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + d.Home}
	must(t, git.Run())
	trust := func(c Caller) {
		file, err := Open("", c.Dir)
		must(t, err)
		p, err := file.Check(Request{}, c)
		must(t, err)
		must(t, file.Trust(c))
		must(t, file.TrustCompose(p, c))
	}
	there := &desk{Caller: d.Caller, t: t}
	there.Dir = tree
	trust(d.Caller)
	same(t, there.load(Request{}).Services[0].Image, "committed")

	must(t, held.In(d.StateDir).Derive(tree, d.Dir, false))
	d.write(".env", "TAG=of-another-work-tree\n")
	d.write("compose.yaml", "services: {db: {image: 'edited${TAG:-}', volumes: ['.:/src']}}")
	there.refuses(Request{}, `run "supervisor trust" in `+d.Dir)
	trust(d.Caller)
	s := there.load(Request{}).Services[0]
	same(t, []string{s.Image, s.Views[0].Source}, []string{"edited", tree})

	later := time.Now().Add(time.Hour)
	must(t, os.Chtimes(there.write("compose.yaml", "services: {db: {image: own}}"), later, later))
	there.refuses(Request{}, `run "supervisor trust" in `+tree)
	trust(there.Caller)
	same(t, there.load(Request{}).Services[0].Image, "own")
}

func TestBadComposeServicesAreRefused(t *testing.T) {
	d := newDesk(t)
	for service, words := range map[string]string{
		"localhost: {image: i}":                       `"localhost" cannot be a service's host name`,
		"../db: {image: i}":                           "cannot be a service's host name",
		"db: {image: i, expose: [99999]}":             "compose.yaml:2: services.db.expose: a port is a number",
		"db: {image: i, healthcheck: {test: [true]}}": "services.db.healthcheck",
		"db: {image: i, volumes: ['v:relative']}":     "must be an absolute path",
		"db: {image: i, volumes: ['$DIR:/data']}":     "DIR, which had no value",
		"db: {image: i, depends_on: [db]}":            "in a circle",
		"#" + strings.Repeat("x", 300<<10):            "256 KiB",
		"":                                            "has no services",
	} {
		d.refuses(d.composed("services:\n  "+service), words)
	}
	d.refuses(d.workloads("default: {compose: absent.yaml}"), "supervisor.yaml:3: compose: cannot read")
}
