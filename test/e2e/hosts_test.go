package e2e

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// nixOSTree lays out a root as NixOS has it. Debian's /usr stands in for the packages in the store.
const nixOSTree = `mount -t tmpfs -o mode=755 tmpfs "$1"; cd "$1"
	package=/nix/store/aaaa-programs system=/nix/store/bbbb-nixos-system settings=/nix/store/cccc-etc/etc
	mkdir -p .$package .$system/sw/bin .$settings bin usr/bin etc run var dev proc sys tmp old
	for dir in dev proc sys tmp; do mount --rbind /$dir $dir; done
	mount --rbind /usr .$package
	for name in containerd containerd-shim-runc-v2 runc ls cat env git; do ln -s "$package$(realpath "$(command -v $name)" | cut -c5-)" .$system/sw/bin/$name; done
	ln -s $package/bin/dash .$system/sw/bin/sh; ln -s $package/bin/dash bin/sh; ln -s $package/bin/env usr/bin/env
	ln -s $package/lib lib; ln -s $package/lib64 lib64; ln -s $system run/current-system
	echo ID=nixos >.$settings/os-release; ln -s $settings etc/static; ln -s /etc/static/os-release etc/os-release
	echo root:x:0:0::/root:/bin/sh >etc/passwd`

func TestAUnitRunsOnNixOS(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		web, root := r.NewWeb(), r.Root+"/nixos"
		r.Host("git init -q; echo rules >AGENTS.md; mkdir " + root)
		become()
		rig.Must(t, web.Do(func() error {
			if output, err := exec.Command("sh", "-ec", nixOSTree, "sh", root).CombinedOutput(); err != nil {
				return errors.Join(err, errors.New(string(output)))
			}
			return errors.Join(unix.PivotRoot(root, root+"/old"), unix.Chdir("/"), unix.Unmount("/old", unix.MNT_DETACH))
		}))
		t.Cleanup(func() { r.Run("daemon", "stop", "--force") })
		const script = `ls /usr/bin; cat /etc/os-release; git add AGENTS.md; git status --short; echo $LOCALE_ARCHIVE; ! echo x >AGENTS.md`
		const locales = "/run/current-system/sw/lib/locale/locale-archive"
		// A service's PATH does not have the system's commands.
		for _, path := range []string{"/run/wrappers/bin:/run/current-system/sw/bin", "/nowhere"} {
			r.Env = append(r.Env, "PATH="+path, "LOCALE_ARCHIVE="+locales)
			if path == "/nowhere" {
				r.Run("daemon", "stop").Want(0)
				r.Shell("ls /usr/bin").Want(0, "nothing blocked").Prints("env\n")
				continue
			}
			r.Shell(script).Want(0, "1 attempt blocked").Prints("env\nID=nixos\nA  AGENTS.md\n" + locales + "\n")
		}
	})
}

func TestAProgramThatCannotBeReadIsExplained(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host("cp /usr/bin/touch closed")
		become()
		program := r.Workspace + "/closed"
		rig.Must(t, errors.Join(os.Chown(program, 0, 0), os.Chmod(program, 0o711)))
		if r.User == nil {
			r.Shell("./closed file").Want(0, "nothing blocked")
			return
		}
		r.Shell("./closed file other").Want(1, "cannot see what closed asks for", "mode 711", "chmod a+r", "1 refusal not recorded")
		rig.Must(t, os.Chmod(program, 0o755))
		r.Shell("./closed file").Want(0, "nothing blocked")
		if gaps := r.Events(audit.Gap); len(gaps) != 1 {
			t.Errorf("recorded: %v", gaps)
		}
	})
}

func TestOnlyRegularFilesAreOpenedOnRequest(t *testing.T) {
	rootedAndRootless(t, "echo x >file; mkdir dir; ln -s file link; ln -s dir way", func(_ *testing.T, r *rig.Rig) {
		r.Write("open.py", `import ctypes, os, struct
c = ctypes.CDLL(None, use_errno=True)
os.mkfifo("fifo")
for path in b"file dir fifo link way absent /dev/null /proc/self/stat /proc/sys".split():
    for flags in os.O_RDONLY, os.O_RDWR, os.O_NOFOLLOW, os.O_CREAT | os.O_RDWR, os.O_CREAT | os.O_EXCL, os.O_PATH, os.O_DIRECTORY:
        if not path.startswith(b"/proc") or not flags & os.O_RDWR:
            fd = c.syscall(437, -100, path, struct.pack("QQQ", flags | os.O_NONBLOCK * (flags != os.O_PATH) | 1 << 32, 0o600 * bool(flags & os.O_CREAT), 0), ctypes.c_size_t(24))
            print(path, flags, 0 if fd >= 0 else ctypes.get_errno())
os.unlink("fifo")
os.path.exists("absent") and os.unlink("absent")`)
		// A kernel that lacks the flag refuses it in both places.
		onHost := r.Host("python3 open.py")
		for _, flag := range []string{"--guard=broker", "--hide=key", "--guard=mounts"} {
			r.Shell("python3 open.py", flag).Want(0).Prints(onHost)
		}
	})
}

func TestAStateDirectoryOnFUSESaysWhatItLacks(t *testing.T) {
	const remedy = "set SUPERVISOR_STATE_DIR"
	t.Run("permissions", func(t *testing.T) {
		eachOnNTFS(t, "state", ntfsWithStreams, func(t *testing.T, r *rig.Rig, _ *rig.Web) {
			r.Shell("true").Want(125, "is on FUSE, where keys and logs would be open to other users", remedy)
			if report := r.Run("doctor").Stdout; strings.Count(report, "open to other users") != 1 {
				t.Errorf("doctor says:\n%s", report)
			}
		})
	})
	t.Run("overlays", func(t *testing.T) {
		eachOnNTFS(t, "state", []string{"ntfs-3g", "-o", "umask=077"}, func(t *testing.T, r *rig.Rig, _ *rig.Web) {
			r.Shell("echo x >file").Want(0, "1 file changed")
			r.Shell("true", "--staged").Want(125, "is on FUSE, which cannot hold the overlay", remedy)
			if report := r.Run("doctor").Want(0).Stdout; !strings.Contains(report, "cannot hold the overlay") {
				t.Errorf("doctor says:\n%s", report)
			}
		})
	})
}

// The setting is made up, in a mount namespace of the test's own: the real one cannot be taken back.
func TestAHostThatForbidsTracingIsNamed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.NewWeb()
	r.Host("mount -t tmpfs tmpfs /proc/sys/kernel; mkdir /proc/sys/kernel/yama; echo 2 >/proc/sys/kernel/yama/ptrace_scope")
	r.Shell("echo x >file").Want(0, "1 file changed")
	r.Host("echo 3 >/proc/sys/kernel/yama/ptrace_scope")
	r.Shell("echo x >file").Want(125, "ptrace_scope is 3", "set it to 2 or less")
	if report := r.Run("doctor").Want(1).Stdout; !strings.Contains(report, "broker         kernel.yama.ptrace_scope is 3") {
		t.Errorf("doctor says:\n%s", report)
	}
}

func TestRootIsToldOfTheCapabilityThatItLacks(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Finish(r.Program("setpriv", "--bounding-set", "-sys_ptrace", rig.Binary, "run", "--", "true")).Want(125, "CAP_SYS_PTRACE")
}
