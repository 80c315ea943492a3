package shell

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestScripts(t *testing.T) {
	dir := t.TempDir()
	for name, content := range map[string]string{
		"src/a.js": "", "README.md": "", "server/index.js": "", "known/x.sh": "",
		"hooks/main.sh": "#!/usr/bin/env bash\nHERE=$(cd \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd)\n. lib/env.sh\n\"$HERE/step\"\npython3 manage.py check\n$0\n",
	} {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	scope := Scope{Dir: dir, Vars: map[string]string{"HOME": "/home/u", "PROJECT": dir}}
	show := func(paths []string) string { return strings.ReplaceAll(strings.Join(paths, " "), dir+"/", "") }
	for line, want := range map[string]string{
		``:                                                   ``,
		`node ./tools/x.js --flag src/a.js`:                  `tools/x.js`,
		`"$PROJECT"/scripts/check.sh src`:                    `scripts/check.sh`,
		`${OTHER:-.}/a.sh; ~/b.sh`:                           `a.sh /home/u/b.sh`,
		`$OTHER/known/x.sh; $OTHER/y.sh`:                     `known/x.sh`,
		`!scripts/x %f`:                                      `scripts/x`,
		`!f() { sh a.sh "$@"; }; f`:                          `a.sh`,
		`bash -lc 'cd t && python3.12 -u m.py'`:              `t/m.py`,
		`sh -c '"$0" "$1"' ./a README.md`:                    `a`,
		`"$(git rev-parse --show-toplevel)/bin/h"`:           `bin/h`,
		`jq -r .path | xargs -I {} npx -y tsx h.ts {}`:       `h.ts`,
		`uv run --with x --directory srv main.py`:            `srv/main.py`,
		`timeout 5s env A=1 ./a && sh < b`:                   `a b`,
		`python -m tools.srv`:                                `tools/srv.py tools/srv/__main__.py`,
		`node -r ./pre.js -r dotenv/config server`:           `pre.js server.js`,
		`node ./server`:                                      `server/index.js server/index.ts`,
		`NODE_OPTIONS="--import=./p.mjs" PATH=bin:$PATH foo`: `p.mjs bin/foo`,
		`sed -f a.sed README.md; awk '{print}' README.md`:    `a.sed`,
		`wrapper --x python3 s.py`:                           `s.py`,
		`echo "$(./v)"; ./a (`:                               `a`,
		`hooks/main.sh`:                                      `hooks/main.sh lib/env.sh hooks/step`,

		`prettier --write src src/a.js README.md`:     ``,
		`npx -y @scope/server . README.md`:            ``,
		`uv run pytest tests/test_a.py`:               ``,
		`grep python README.md; cat a.sh > log`:       ``,
		`go vet ./... && go run ./src`:                ``,
		`node -e 'x()' src/a.js; deno fmt src/a.js`:   ``,
		`node_modules/.bin/eslint; .venv/bin/ruff .`:  ``,
		`git diff -- src/a.js; bash /dev/stdin; "$1"`: ``,
	} {
		if got := show(scope.Scripts(line)); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	if got := show(scope.ScriptsOf([]string{"node", "${PROJECT}/my tools/x.js", "README.md"})); got != "my tools/x.js" {
		t.Errorf("a program with arguments: got %q", got)
	}
}

func TestScriptsOfAHostileLineAreBounded(t *testing.T) {
	scope := Scope{Dir: t.TempDir()}
	for _, line := range []string{
		"a=xx; " + strings.Repeat("a=$a$a; ", 100) + "./last",
		`e='eval "$e"; eval "$e"'; eval "$e"; ./last`,
	} {
		if got := scope.Scripts(line); len(got) != 1 {
			t.Errorf("%.30s: got %q", line, got)
		}
	}
}
