package hostimage

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

// host is a scratch root, which scripts change from its top.
type host struct {
	t     *testing.T
	root  string
	state state.Dir
}

func newHost(t *testing.T, script string) host {
	h := host{t, t.TempDir(), state.Dir(t.TempDir())}
	h.sh(script)
	return h
}

func (h host) sh(script string) {
	h.t.Helper()
	cmd := exec.Command("sh", "-ec", `umask 022; put() { mkdir -p "$(dirname "$1")"; printf "$2" > "$1"; }; `+script)
	cmd.Dir, cmd.Env = h.root, rig.Environment(h.root, "")
	if output, err := cmd.CombinedOutput(); err != nil {
		h.t.Fatalf("%v: %s", err, output)
	}
}

func (h host) open() *Settings {
	h.t.Helper()
	settings, err := openSettings(h.t.Context(), h.state, h.root)
	rig.Must(h.t, err)
	h.t.Cleanup(func() { settings.Close() })
	return settings
}

// wantShown compares the files and links of a copy, as NAME=CONTENT and NAME>.
func wantShown(t *testing.T, s *Settings, want ...string) {
	t.Helper()
	var got []string
	rig.Must(t, fs.WalkDir(os.DirFS(s.Dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if content, _ := os.ReadFile(filepath.Join(s.Dir, name)); entry.Type().IsRegular() {
			got = append(got, name+"="+string(content))
		} else if !entry.IsDir() {
			got = append(got, name+">")
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the unit sees %q, want %q", got, want)
	}
}

func TestAFileIsShownAsItsPackageShippedIt(t *testing.T) {
	const files = `put 'etc/tool/as shipped' a; put etc/tool/edited a; put etc/tool/closed a; put etc/private/inside a
		put etc/npmrc a; put etc/tool/key '\055----BEGIN PRIVATE KEY-----';`
	for manager, record := range map[string]string{
		"dpkg": `put var/lib/dpkg/status 'Package: tool\nConffiles:\n'
			find etc -type f -exec md5sum {} + | sed -E 's|(\w+)  (.*)| /\2 \1|' >> var/lib/dpkg/status`,
		"ucf": `mkdir -p var/lib/ucf; find etc -type f -exec md5sum {} + | sed 's|  |  /|' > var/lib/ucf/hashfile`,
		"pacman": `d=var/lib/pacman/local/tool-1-1; put $d/files '%%FILES%%\netc/\n'
			find etc -type f -exec sha256sum {} + | sed -E 's|as ship|as\\040ship|; s|(\w+)  (.*)|./\2 time=1.0 size=1 sha256digest=\1|' | gzip > $d/mtree`,
		"rpm": `put tool.spec "Name: tool\nVersion: 1\nRelease: 1\nSummary: s\nLicense: none\nBuildArch: noarch\n%%description\n%%install\n"
			printf 'cp -r %s/etc %%{buildroot}\n%%files\n/etc/*\n' "$PWD" >> tool.spec
			rpmbuild --quiet -bb tool.spec; rpm --dbpath "$PWD/var/lib/rpm" --justdb --nodeps -i rpmbuild/RPMS/noarch/*.rpm`,
	} {
		t.Run(manager, func(t *testing.T) {
			t.Parallel()
			h := newHost(t, files+record+`
				put etc/tool/edited made-up; put etc/tool/added made-up; chmod 640 etc/tool/closed; chmod 750 etc/private
				ln -s 'as shipped' etc/tool/enabled; ln -s added etc/tool/site.example; put usr/share/x x; ln -s ../usr/share/x etc/x`)
			wantShown(t, h.open(), "tool/as shipped=a", "tool/enabled>", "x>")
		})
	}
}

func TestWhatProgramsNeedIsShownWithoutCredentials(t *testing.T) {
	h := newHost(t, `put etc/java/conf/net.properties 'a=b\nhttp.proxyPassword=made-up\n# url=https://me:made-up@host.example/\n'
		put etc/java/conf/jmxremote.password 'role made-up'; put etc/java/store.bin 'made\0up'; put etc/pki/java/cacerts 'a\0'
		put etc/fonts/local.conf '<a>\n<token>made-up</token></a>'; put etc/maven/settings.xml made-up; put etc/machine-id made-up
		put etc/ssl/certs/both.pem '\055----BEGIN CERTIFICATE-----\n-----BEGIN EC PRIVATE KEY-----'
		mkdir -p etc/pki/tls; ln -s ../ca-trust/extracted/bundle.pem etc/pki/tls/cert.pem; put etc/pki/tls/private/a made-up
		put etc/pki/ca-trust/extracted/bundle.pem '\055----BEGIN CERTIFICATE-----'
		put usr/lib/tmpfiles.d/a.conf 'd /var/run/db 2775 db db\nd /run/sudo 0711 root root\nd /var/log/db 1775 db db\n'`)
	settings := h.open()
	wantShown(t, settings, "java/conf/net.properties=a=b\n", "pki/ca-trust/extracted/bundle.pem=-----BEGIN CERTIFICATE-----",
		"pki/java/cacerts=a\x00", "pki/tls/cert.pem>")
	if got := strings.Join(settings.ServiceDirs, " "); got != "/run/db" {
		t.Errorf("servers get %q", got)
	}
}

func TestTheCopyFollowsTheHostAndOutlastsItsUnits(t *testing.T) {
	h := newHost(t, `put etc/fonts/a one`)
	first := h.open()
	h.sh(`put etc/unrelated x`)
	if same := h.open(); same.Dir != first.Dir || same.Close() != nil {
		t.Error("a change that shows nothing made a new copy")
	}
	h.sh(`put etc/fonts/a three`)
	wantShown(t, h.open(), "fonts/a=three")
	wantShown(t, first, "fonts/a=one")

	rig.Must(t, first.Close())
	h.sh(`chmod 600 etc/fonts/a`)
	wantShown(t, h.open())
	if _, err := os.Stat(first.Dir); err == nil {
		t.Error("a copy that no unit uses was kept")
	}
}

func TestACopiedFileKeepsItsTime(t *testing.T) {
	h := newHost(t, `put etc/python3/sitecustomize.py pass`)
	for _, seconds := range []int64{1_000_000_000, 1_500_000_000} {
		h.sh(fmt.Sprintf("touch -d @%d etc/python3/sitecustomize.py", seconds))
		info, err := os.Stat(h.open().Dir + "/python3/sitecustomize.py")
		rig.Must(t, err)
		if got := info.ModTime().Unix(); got != seconds {
			t.Errorf("the copy has the time %d, want %d", got, seconds)
		}
	}
}

func BenchmarkOpenSettings(b *testing.B) {
	dir := state.Dir(b.TempDir())
	for name, next := range map[string]func() state.Dir{"current": func() state.Dir { return dir }, "new": func() state.Dir { return state.Dir(b.TempDir()) }} {
		b.Run(name, func(b *testing.B) {
			_, err := OpenSettings(b.Context(), dir)
			rig.Must(b, err)
			for b.Loop() {
				settings, err := OpenSettings(b.Context(), next())
				rig.Must(b, err)
				settings.Close()
			}
		})
	}
}
