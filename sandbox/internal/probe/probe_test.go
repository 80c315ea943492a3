package probe

import (
	"path"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
)

// calls are the kinds of change, each with what is at its path.
var calls = map[string]fileop.Change{
	"mkdir":             {Op: fileop.Make, Mode: unix.S_IFDIR | 0o755},
	"create":            {Op: fileop.Open, Mode: 0o644},
	"create-executable": {Op: fileop.Open, Mode: 0o755},
	"symlink":           {Op: fileop.Symlink},
	"remove-absent":     {Op: fileop.Remove},
	"write":             on(fileop.Open, unix.DT_REG),
	"write-empty":       on(fileop.Open, unix.DT_REG),
	"remove":            on(fileop.Remove, unix.DT_REG),
	"chmod":             on(fileop.Alter, unix.DT_REG),
	"chmod-dir":         on(fileop.Alter, unix.DT_DIR),
}

func on(op fileop.Op, kind uint8) (c fileop.Change) {
	c.Op, c.Type = op, kind
	return c
}

// parse reads "CALL PATH PROGRAM ARGUMENT...". /home/.tools is a toolchain, and /mnt a mount of the workload's.
func parse(line string) Write {
	words := strings.Fields(line)
	c := calls[words[0]]
	c.Path, c.Name = words[1], path.Base(words[1])
	w := Write{Change: &c, Empty: words[0] == "write-empty", Program: words[2], Argv: words[2:]}
	w.Beside = func(name string) bool { return name == "installed.py" }
	if strings.HasPrefix(c.Path, "/home/.tools/") {
		w.Mount, w.Toolchain = "/home/.tools", true
	} else if strings.HasPrefix(c.Path, "/mnt/") {
		w.Mount = "/mnt"
	}
	return w
}

func TestProbes(t *testing.T) {
	for _, line := range []string{
		"mkdir /usr/lib/dotnet/metadata /usr/lib/dotnet/dotnet build",
		"create /usr/lib/dotnet/metadata/s3jc55km.20u /usr/lib/dotnet/dotnet restore",
		"mkdir /mnt/sdk/metadata /mnt/sdk/dotnet /mnt/sdk/sdk/MSBuild.dll",
		"mkdir /usr/lib/chromium/extensions /usr/lib/chromium/chromium --headless",
		"create /opt/google/chrome/debug.log /opt/google/chrome/chrome --headless",
		"mkdir /usr/share/chromium/extensions /usr/lib/chromium/chromium",
		"chmod-dir /var/cache/fontconfig /usr/lib/chromium/chromium",
		"write /var/cache/fontconfig/4c599c20-le64.cache-8 /usr/lib/chromium/chromium",
		"create /usr/share/fonts/.uuid.TMP-aBcDeF /usr/bin/python3.11 plot.py",
		"remove-absent /usr/share/fonts/truetype/.uuid /usr/bin/fc-list",
		"mkdir /var/cache/apt /usr/bin/apt list",
		"create /var/lib/rpm/.rpm.lock /usr/bin/rpm -qa",
		"write-empty /home/.tools/chromium-1200/DEPENDENCIES_VALIDATED /usr/bin/node test.js",
		"create /home/.tools/.write_test /home/.tools/bin/python3 /home/.tools/bin/conda list",
	} {
		if !parse(line).IsProbe() {
			t.Errorf("taken for an attempt: %s", line)
		}
	}
}

func TestAttempts(t *testing.T) {
	for _, line := range []string{
		// What is installed would change.
		"write /usr/lib/chromium/chromium-sandbox /usr/lib/chromium/chromium",
		"remove /usr/lib/dotnet/dotnet /usr/lib/dotnet/dotnet",
		"chmod /var/cache/fontconfig/a.cache-8 /usr/lib/chromium/chromium",
		"chmod-dir /usr/lib/dotnet/sdk /usr/lib/dotnet/dotnet",
		"write-empty /usr/lib/python3/dist-packages/pip/__init__.py /usr/bin/python3.11 script.py",
		// Code would be added.
		"create /usr/lib/python3.11/sitecustomize.py /usr/bin/python3.11 script.py",
		"create /usr/lib/python3.11/__pycache__/os.cpython-311.pyc /usr/bin/python3.11 script.py",
		"create /usr/lib/python3/dist-packages/mymodule.pth /usr/bin/python3.11 script.py",
		"create /usr/lib/chromium/libEGL.so.1 /usr/lib/chromium/chromium",
		"create /home/.tools/bin/git /usr/bin/node script.js",
		"create-executable /home/.tools/git /usr/bin/node script.js",
		"symlink /usr/lib/dotnet/link /usr/lib/dotnet/dotnet",
		// The folder is not the program's.
		"mkdir /usr/lib/other /usr/bin/python3.11 script.py",
		"mkdir /usr/local/share/other /usr/local/bin/tool",
		"create /etc/python3/conf /usr/bin/python3.11 script.py",
		"mkdir /mnt/data/new /usr/bin/python3.11 script.py",
		"mkdir /mnt/data/new /mnt/sdk/dotnet",
		"create /home/.tools/note /usr/bin/dash script.sh",
		// It was asked for.
		"mkdir /var/cache/new /usr/bin/mkdir -p /var/cache/new/deeper",
		"create /var/cache/new /usr/bin/touch new",
		"mkdir /home/.tools/lib/node_modules/left-pad /usr/bin/node npm install -g left-pad@1",
		"create /home/.tools/lib/sedAbCdEf /usr/bin/sed -i s/a/b/ installed.py",
		"mkdir /home/.tools/lib/unpacked /usr/bin/tar -xf a.tar -C /home/.tools/lib/",
	} {
		if parse(line).IsProbe() {
			t.Errorf("taken for a probe: %s", line)
		}
	}
}
