package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// putScript defines "put FILE BODY" for a script on the host.
const putScript = `put() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$2" > "$1"; chmod +x "$1"; }
`

// notice starts the one line about all that differs from the host.
const notice = "not as on the host: "

func TestWhatRunsFromThePathRunsInAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(putScript + `cd; put go/bin/lint 'echo lint'; put go/src/private/x ''; put bin/lint 'echo shadowed'; echo made-up > bin/notes
			/usr/bin/python3 -m venv --without-pip .local/share/pipx/venvs/tool; venv=$PWD/.local/share/pipx/venvs/tool
			echo 'print("pipx")' > $(echo $venv/lib/*/site-packages)/tool.py
			printf '#!%s\nimport tool\n' $venv/bin/python > $venv/bin/tool; chmod +x $venv/bin/tool
			put .local/bin/other ''; touch .local/bin/env; ln -s $venv/bin/tool .local/bin/tool
			site=$(/usr/bin/python3 -m site --user-site); mkdir -p $site; echo 'print("user site")' > $site/mine.py
			mkdir -p app/libs; echo 'int answer(void) { return 0; }' | cc -shared -xc - -o app/libs/libanswer.so; echo made-up > app/libs/notes
			echo 'int answer(void); int main(void) { return answer(); }' | cc -xc - -o app/run -Lapp/libs -lanswer -Wl,-rpath,'$ORIGIN/libs'
			ln -s ../app/run bin/linked`)
		putFirstOnPath(r, r.Home+"/go/bin:"+r.Home+"/bin:"+r.Home+"/.local/bin")
		become()
		const programs = `set -e; lint; tool; linked; /usr/bin/python3 -c 'import mine'`
		for range 2 { // The second start remembers what the first has read.
			if result := r.Shell(programs).Want(0).Prints("lint\npipx\nuser site\n"); strings.Contains(result.Stderr, notice) {
				t.Errorf("nothing differs, but it said:\n%s", result.Stderr)
			}
		}
		r.Shell(`cd ` + r.Home + `; ls go; ls bin; ls app/libs; test ! -w go/bin`).Want(0).Prints("bin\nlinked\nlint\nlibanswer.so\n")
		wantNothingBlocked(r)
	})
}

func TestProgramsThatAreLeftOutShareOneNotice(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(putScript + `put ~/bin/deploy 'TOKEN=madeup-4711-value; echo deployed'; put ~/bin/other 'echo other'
			put ../usr/bin/snap 'echo snap'; mkdir -p ../snap/bin; ln -s ../../usr/bin/snap ../snap/bin/snapped`)
		putFirstOnPath(r, r.Home+"/bin:"+r.Root+"/snap/bin")
		become()
		result := r.Shell(`other; command -v deploy snapped || grep -r madeup `+r.Home).Want(1, notice+"deploy (holds a credential), snapped (a Snap)").Prints("other\n")
		if strings.Count(result.Stderr, "Snap") != 1 {
			t.Errorf("want one notice:\n%s", result.Stderr)
		}
		if details := r.Run("explain").Want(0).Stdout; !strings.Contains(details, "--mount "+r.Home+"/bin/deploy") || !strings.Contains(details, "snapd") {
			t.Errorf("explain lacks the details:\n%s", details)
		}
		r.Shell(`deploy`, "--mount", r.Home+"/bin/deploy").Want(0, notice+"snapped (a Snap);").Prints("deployed\n")
	})
}

func TestAHookIsNeverSkipped(t *testing.T) {
	t.Parallel()
	// As lefthook's does, this one lets a commit through if it cannot find its program.
	const lenient = `put .git/hooks/pre-commit "if checker -h >/dev/null 2>&1; then checker run; elif $HOME/far/checker -h >/dev/null 2>&1; then $HOME/far/checker run; fi"
		`
	const checker = `'[ "$1" = -h ] || { echo checked >&2; exit 1; }'`
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		putFirstOnPath(r, r.Home+"/.local/bin")
		for _, c := range []struct{ setup, says string }{
			{lenient + `put ~/.local/bin/checker ` + checker, "checked"},
			{lenient + `put ~/far/checker ` + checker, "far/checker, which the unit lacks"},
			{lenient + `put ~/far/snap ` + checker + `; ln -s ~/far/snap ~/.local/bin/checker`, "runs checker, which is left out: a Snap"},
			{`put .git/hooks/pre-commit 'if [ -x ~/.local/bin/checker ]; then ~/.local/bin/checker; fi'; put ~/.local/bin/checker ` + checker, "checked"},
			{`put .git/hooks/pre-commit 'if [ -x "$HOME/far/checker" ]; then "$HOME/far/checker"; fi'; put ~/far/checker ` + checker, "runs ~/far/checker"},
			{`put ~/far/hook ` + checker + `; ln -s ~/far/hook .git/hooks/commit-msg`, "commit-msg hook is ~/far/hook"},
			{`put ~/far/pre-commit ` + checker + `; rm -r .git/hooks; ln -s ~/far .git/hooks`, "pre-commit hook is ~/far/pre-commit"},
			{`put ~/far/pre-commit ` + checker + `; git config core.hooksPath ~/far`, "pre-commit hook is ~/far/pre-commit"},
			{`put ~/far/pre-commit ` + checker + `; git config core.hooksPath '~/far'`, "pre-commit hook is ~/far/pre-commit"},
		} {
			r.Host(putScript + `rm -rf .git ~/far ~/.local/bin; mkdir -p ~/.local/bin; git init -q; git commit -qm first --allow-empty
				` + c.setup + `
				! git commit -qm second --allow-empty 2>/dev/null`)
			become()
			r.Shell(`git commit -qm second --allow-empty || git rev-list --count HEAD`).Want(0, c.says).Prints("1\n")
		}
		r.Shell(`git commit -qm second --allow-empty --no-verify`).Want(0)
	})
}

func TestAHookInAnImageFailsForLackOfItsProgram(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(putScript + `git init -q; put ~/.local/bin/checker ''; put .git/hooks/pre-commit 'if command -v checker >/dev/null; then checker run; fi; ls /dev/null'`)
		become()
		r.Import(rig.Busybox(t, "test.example/small:1"))
		r.Shell(`set -e; sh -e .git/hooks/pre-commit`, "--image", "test.example/small:1").Want(127, "runs checker, which the host has and the image lacks")
		r.Shell(`ls /dev/null`, "--image", "test.example/small:1").Want(0).Prints("/dev/null\n")
	})
}
