package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

func TestInstalledProgramsFindTheirSettings(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		// Each of these needs another file of /etc.
		const programs = `set -e; chromium --version; man -w sh || test -r /etc/manpath.config; awk 'BEGIN {print 1}'; getent services ssh
			python3 -c 'import ssl, mimetypes; print(len(ssl.create_default_context().get_ca_certs()), mimetypes.guess_type("a.odt"))'`
		r.Shell(programs).Want(0).Prints(r.Host(programs))
		r.Shell(`touch /var/run/lock/made && test -e /run/lock/made`).Want(0)
		wantNothingBlocked(r)
		r.Shell(`touch /etc/made`).Want(1, "Read-only")
	})
}

// withEtc runs a script in a mount namespace of its own, where /etc has a scratch layer on top.
func withEtc(r *rig.Rig, script string) rig.Result {
	r.T.Helper()
	layer := r.T.TempDir()
	return r.Finish(r.Program("unshare", "--mount", "sh", "-ec", `mount -t tmpfs tmpfs `+layer+`; mkdir `+layer+`/upper `+layer+`/work
		mount -t overlay -o lowerdir=/etc,upperdir=`+layer+`/upper,workdir=`+layer+`/work overlay /etc
		`+script))
}

func TestEtcShowsNothingPrivateEvenToRoot(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	withEtc(r, `mkdir -p /etc/app /etc/java-made-up; cd /etc
		for file in app/config npmrc pip.conf gitconfig machine-id manpath.config.bak ssl/certs/server.key; do echo '# made-up-4711' > $file; done
		echo 'export TOKEN=made-up-4711' >> bash.bashrc
		printf 'kept=1\nproxyPassword=made-up-4711\n' > java-made-up/net.properties
		echo made-up-4711 > java-made-up/closed; chmod 600 java-made-up/closed
		cd "$OLDPWD"
		grep -rl made-up-4711 /etc | wc -l
		supervisor run -- sh -c 'grep -rl made-up-4711 /etc; cat /etc/java-made-up/net.properties; ls /etc/shadow /etc/ssh /etc/ssl/private 2>/dev/null; true'
		echo kept=2 > /etc/java-made-up/net.properties
		supervisor run --mount /etc/app -- cat /etc/java-made-up/net.properties /etc/app/config
		supervisor daemon stop`).Want(0).Prints("10\nkept=1\nkept=2\n# made-up-4711\n")
}

func TestASudoUserFromADirectoryService(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Own()
	const team = rig.Stranger + 1
	r.Host(fmt.Sprintf(`echo shared > shared; chown 0:%d shared; chmod 640 shared`, team))
	withEtc(r, fmt.Sprintf(`mount -t tmpfs tmpfs /var/lib/extrausers
		echo "remote:x:%[1]d:%[1]d::$HOME:/bin/sh" > /var/lib/extrausers/passwd
		echo "team:x:%[2]d:remote" > /var/lib/extrausers/group
		printf 'passwd: files extrausers\ngroup: files extrausers\n' > /etc/nsswitch.conf
		mkdir -m 700 ../root-home
		sudo="env -u SUPERVISOR_STATE_DIR HOME=$PWD/../root-home SUDO_UID=%[1]d SUDO_GID=%[1]d supervisor"
		trap '$sudo daemon stop' EXIT
		$sudo run -- sh -c 'echo $USER; cat shared'
		stat -c %%u ~/.local/state/agent-supervisor`, rig.Stranger, team)).Want(0).Prints(fmt.Sprintf("remote\nshared\n%d\n", rig.Stranger))
}

func TestToolchainsInTheHomeServeAnyWorkload(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("Cargo.toml", "")
		r.Host(`put() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
			put ~/.cargo/bin/cargo 'exec $RUSTUP_HOME/toolchains/stable/bin/cargo "$@"'
			put ~/.rustup/toolchains/stable/bin/cargo 'echo cargo "$@"'
			echo made-up > ~/.cargo/credentials.toml
			put ~/sdk/go/bin/go 'echo go from the home'; mkdir -p ~/sdk/go/pkg/tool
			put ~/.local/bin/uv 'echo uv'; put ~/.local/share/uv/python/3/bin/python3 'echo managed'
			mkdir -p .venv/bin; ln -s ~/.local/share/uv/python/3/bin/python3 .venv/bin/python`)
		r.Env[0] = "PATH=" + r.Home + "/.cargo/bin:" + r.Home + "/sdk/go/bin:" + strings.TrimPrefix(r.Env[0], "PATH=")
		become()
		r.Run("init").Want(0, "@crates")
		r.Run("run").Want(0).Prints("cargo test\n")
		r.Shell(`go; uv; .venv/bin/python; ls -A ` + r.Home + `/.cargo; test ! -w ` + r.Home + `/.rustup`).Want(0).Prints("go from the home\nuv\nmanaged\nbin\n")
	})
}

func TestCachesLastWithinOneRepository(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("package.json", "{}")
		r.Host(`git init -q; git commit -qm one --allow-empty; git worktree add -q ../linked; git init -q ../other`)
		become()
		const places = `for dir in $GOCACHE $GOMODCACHE ~/.npm $pnpm_config_store_dir ~/.cache/pip ~/.cache/uv $CARGO_HOME/registry ~/.m2/repository $GRADLE_USER_HOME; do `
		const count = places + `ls $dir/kept 2>/dev/null; done | wc -l`
		r.Shell(places+`mkdir -p $dir; echo x > $dir/kept; done; git init -q --bare $CARGO_HOME/git/db; touch $CARGO_HOME/config.toml`, "--cache").Want(0)
		r.Shell(count+`; test ! -e $CARGO_HOME/config.toml`, "--cache", "--workspace", "../linked").Want(0).Prints("9\n")
		r.Shell(count, "--cache", "--workspace", "../other").Want(0).Prints("0\n")
		r.Shell(count).Want(0).Prints("0\n")
		if left := r.Host(`find ~ . -name kept`); left != "" {
			t.Errorf("the host's tools would read %s", left)
		}

		unit := r.Background(r.Command("run", "--cache", "--", "sh", "-c", `echo ready; cat; cat ~/.npm/beside`))
		unit.Await("ready")
		r.Shell(`echo shared > ~/.npm/beside`, "--cache").Want(0)
		if said := r.Run("prune", "--caches").Want(0).Stdout; !strings.Contains(said, "MB): a unit is using it") || !strings.Contains(said, "deleted the cache of "+r.Root+"/other") {
			t.Errorf("prune said %q", said)
		}
		rig.Must(t, unit.Input.Close())
		unit.Finish().Want(0).Prints("ready\nshared\n")

		r.Env = append(r.Env, "SUPERVISOR_CACHE_GIB=0.001")
		r.Shell(`head -c 2000000 /dev/urandom > ~/.npm/large; chmod 500 ~/.npm`, "--cache").Want(0)
		lasts := 0.01
		r.Eventually("a unit lasts long enough to pay for measuring the cache", func() bool {
			lasts *= 2
			return r.Shell(fmt.Sprint(count, "; sleep ", lasts), "--cache").Want(0).Stdout != "9\n"
		})
		r.Shell(count, "--cache").Want(0).Prints("8\n")
		wantNothingBlocked(r)
	})
}

func TestPnpmFindsAStoreWhereTheHostHasOne(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("package.json", "{}")
	r.Host(`mkdir -p ../disk/store/v10/files; touch ../disk/store/v10/files/private`)
	const look = `echo $pnpm_config_store_dir; ls -A $pnpm_config_store_dir; touch $pnpm_config_store_dir/made`
	for recorded, want := range map[string]string{r.Root + "/disk/store/v10": r.Root + "/disk/store", "/usr/v10": r.Home + "/.local/share/pnpm/store"} {
		r.Write("node_modules/.modules.yaml", "layoutVersion: 5\nstoreDir: "+recorded+"\n")
		r.Shell(look).Want(0).Prints(want + "\n")
	}
	r.Host(`test ! -e ../disk/store/made`)
}

func TestRuntimesSeeTheMemoryLimit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("supervisor.yaml", "version: 1\nworkloads:\n  default:\n    limits: {memory: 256MiB}\n")
	r.Run("run", "--", "node", "-p", "process.constrainedMemory() >> 20").Want(0).Prints("256\n")
	r.Shell(`cd /sys/fs/cgroup; for file in memory.max memory/memory.limit_in_bytes; do test -e $file && echo 1G > $file; done`).Want(2, "Read-only")
}

func TestADeviceWorksOnlyWhenItIsGiven(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		// One is another /dev/zero. The other has a number that no driver takes,
		// so that only the kernel's last check refuses to open it.
		zero, idle := r.Root+"/zero", r.Root+"/idle"
		for path, number := range map[string]uint64{zero: unix.Mkdev(1, 5), idle: unix.Mkdev(60, 0)} {
			rig.Must(t, unix.Mknod(path, unix.S_IFCHR, int(number)))
			rig.Must(t, os.Chmod(path, 0o600))
		}
		become()
		r.Shell(`head -c 2 `+zero+` | xxd -p; echo x > `+zero+`; chmod 666 `+zero+`; cat `+idle, "--device", zero, "--device", idle).
			Want(1, "Read-only", "No such device or address").Prints("0000\n")
		r.Shell(`test -e ` + zero).Want(1)
		r.Shell("true", "--mount", zero).Want(125, "--device")
	})
}

func TestAFailureNamesWhatTheHostHas(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(`mkdir ~/bin ~/.ssh ../data; touch ~/.ssh/config; echo rows > ../data/a.csv; ln -s $PWD/../data/a.csv hidden
			echo 'echo works' > ~/bin/tool; chmod +x ~/bin/tool`)
		r.Env[0] += ":" + r.Home + "/bin"
		become()
		data := r.Root + "/data/a.csv"
		r.Run("run", "--", "cat", data).Want(1, data+" exists on the host", "--mount "+data)
		r.Run("run", "--mount", data, "--", "cat", data).Want(0).Prints("rows\n")
		r.Run("run", "--", "tool").Want(127, "--mount "+r.Home+"/bin")
		r.Run("run", "--mount", r.Home+"/bin", "--", "tool").Want(0).Prints("works\n")
		for _, quiet := range []rig.Result{
			r.Shell(`cat ` + data + `; true`).Want(0),
			r.Shell(`cat ~/.ssh/config ./hidden /absent`, "--hide", "hidden").Want(1),
		} {
			if strings.Contains(quiet.Stderr, "exists on the host") {
				t.Errorf("needless advice:\n%s", quiet.Stderr)
			}
		}
	})
}
