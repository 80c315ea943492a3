package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// asDeveloper runs a script with the test's own Go toolchain and build cache.
func asDeveloper(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CHECKOUT="+rig.Checkout)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
}

func TestInstallationsWorkWithTheCheckoutGone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	// The origin has the tree as it is now, whether committed or not.
	asDeveloper(t, dir, `git init -q --bare origin
		record() { git --git-dir=origin --work-tree="$CHECKOUT" -c user.name=Test -c user.email=test@example.com -c commit.gpgSign=false "$@"; }
		record add -A; record commit -q --no-verify -m snapshot
		git clone -q "file://$PWD/origin" clone
		make -C clone install dist PREFIX="$PWD/made" VERSION=v1.2.3-4-gabc ARCHES=$(go env GOARCH)
		make -C clone -o build install DESTDIR="$PWD/undone"
		make -C clone uninstall DESTDIR="$PWD/undone"
		test -z "$(find undone -type f)"
		mv clone/dist .; rm -rf clone origin
		(cd dist && sha256sum -c SHA256SUMS)
		mkdir tarball; tar -C tarball --strip-components=1 -xf dist/agent-supervisor_1.2.3.4.gabc_*.tar.gz
		test "$(dpkg-deb -f dist/*.deb Package)" = agent-supervisor
		dpkg-deb -x dist/*.deb package
		package/usr/share/agent-supervisor/agent-image package/usr/bin/supervisor-kube localhost/agent:1 | tar -xO index.json | grep localhost/agent:1`)

	for _, prefix := range []string{"made", "tarball", "package/usr"} {
		t.Run(prefix, func(t *testing.T) {
			r := rig.New(t)
			r.Env = append(r.Env, "PREFIX="+filepath.Join(dir, prefix), "PATH="+filepath.Join(dir, prefix, "bin")+":/usr/sbin:/usr/bin:/sbin:/bin")
			r.Write("AGENTS.md", "rules\n")
			if got := r.Host(`supervisor run -- sh -c 'echo changed > AGENTS.md; cat AGENTS.md'`); got != "rules\n" {
				t.Errorf("the unit printed %q", got)
			}
			r.Host(`supervisor kube manifest --empty --image example.com/unit -- true | grep 'kind: Job'`)
			r.Host(`cd $PREFIX/share
				diff -r agent-supervisor/chart ` + filepath.Join(rig.Checkout, "deploy/chart") + `
				bash -ec '. bash-completion/completions/supervisor; complete -p supervisor'
				ls zsh/*/_supervisor fish/vendor_completions.d/supervisor.fish agent-supervisor/apparmor/agent-supervisor doc/agent-supervisor/docs/reference/network.md`)
			page := r.Finish(r.Program("sh", "-c", `MANWIDTH=100 man --warnings -l $PREFIX/share/man/man1/supervisor.1*`)).Want(0)
			if page.Stderr != "" || !strings.Contains(page.Stdout, "supervisor image pull [REF]") || !strings.Contains(page.Stdout, "--allow-host") {
				t.Errorf("the manual page: %s\n%s", page.Stderr, page.Stdout)
			}
		})
	}

	t.Run("only AppArmor 4 gets the profile", func(t *testing.T) {
		for _, c := range []struct{ abi, want string }{{"3.0", "abi\n--\nabi\n"}, {"4.0", "abi\nagent-supervisor\n--\nabi\n"}} {
			r := rig.New(t)
			r.Write("etc/apparmor.d/abi/"+c.abi, "")
			got := r.Host(`mkdir -p var/lib/dpkg
				scratch() { dpkg --root="$PWD" --log=/dev/null --force-not-root,script-chrootless,depends "$@" >&2; ls etc/apparmor.d; }
				scratch --install ` + dir + `/dist/*.deb; echo --; scratch --remove agent-supervisor`)
			if got != c.want {
				t.Errorf("with AppArmor %s: %q, want %q", c.abi, got, c.want)
			}
		}
	})
}
