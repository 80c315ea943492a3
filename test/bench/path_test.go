package bench

import (
	"strings"
	"testing"
)

// busyHome has 150 programs in the ways that people install them, and the settings of five tools.
const busyHome = `cd; put() { mkdir -p "$(dirname "$1")"; printf '#!%s\necho\n' "${2:-/bin/sh}" > "$1"; chmod +x "$1"; }
	mkdir -p go/bin .cargo/bin .rustup .local/bin .local/lib/python3.11/site-packages .pyenv/shims .config/pip .config/go .gradle
	for i in $(seq 15); do
		venv=$PWD/.local/share/pipx/venvs/tool$i; put $venv/bin/tool$i $venv/bin/python; touch $venv/pyvenv.cfg $venv/bin/activate
		ln -s /usr/bin/python3 $venv/bin/python; ln -s $venv/bin/tool$i .local/bin; cp /bin/true go/bin/go$i; cp /bin/true .cargo/bin/cargo$i
		put .nvm/versions/node/v22/bin/node$i; put miniconda3/bin/conda$i; put .pyenv/shims/python$i
	done
	for i in $(seq 30); do put .local/bin/script$i /usr/bin/python3; put bin/own$i; done
	mkdir -p .nvm/versions/node/v22/lib/node_modules miniconda3/conda-meta; touch miniconda3/conda-meta/history .local/bin/env bin/README
	printf 'ignore-scripts=true\n@corp:registry=https://npm.corp.test/\n//npm.corp.test/:_authToken=made-up\n' > .npmrc
	printf '[global]\nindex-url = https://pypi.corp.test/simple\n' > .config/pip/pip.conf; echo GOPRIVATE=corp.test > .config/go/env
	printf '[net]\ngit-fetch-with-cli = true\n' > .cargo/config.toml; echo org.gradle.jvmargs=-Xmx2g > .gradle/gradle.properties`

// BenchmarkLongPath compares a start from such a home with one from an empty home.
func BenchmarkLongPath(b *testing.B) {
	busy, empty := newRepository(b), newRepository(b)
	busy.Host(busyHome)
	const dirs = "~/bin:~/.local/bin:~/go/bin:~/.cargo/bin:~/.nvm/versions/node/v22/bin:~/miniconda3/bin:~/.pyenv/shims:~/absent/bin:"
	busy.Env[0] = strings.Replace(busy.Env[0], "PATH=", "PATH="+strings.ReplaceAll(dirs, "~", busy.Home), 1)
	busy.Unprivileged()
	empty.Unprivileged()
	race(b, 31, start("busy", busy), start("empty", empty))
}
