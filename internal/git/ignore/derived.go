package ignore

import (
	"slices"
	"strings"
)

// caches are directories that tools fill again by themselves, wherever they are.
var caches = strings.Fields(`.cache .npm _cacache _logs .pnpm-store .ccache .gradle node_modules __pycache__
	.m2/repository .cargo/registry .cargo/git .yarn/cache .bun/install/cache .nuget/packages go/pkg/mod go/pkg/sumdb`)

// outputs are derived inside a project. A project itself may well lie in a directory called build.
var outputs = strings.Fields(`build/ _build/ dist/ target/ CMakeFiles/ cmake-build-*/ autom4te.cache/ .deps/ .libs/
	.venv/ venv/ .tox/ .nox/ .eggs/ *.egg-info/ .mypy_cache/ .pytest_cache/ .ruff_cache/ .hypothesis/ .ipynb_checkpoints/ htmlcov/
	bower_components/ .next/ .nuxt/ .svelte-kit/ .turbo/ .parcel-cache/ .nyc_output/
	.terraform/ .dart_tool/ .zig-cache/ zig-out/ .stack-work/ dist-newstyle/
	*.o *.lo *.a *.so *.gch *.gcda *.gcno *.pyc *.pyo *.class *.tsbuildinfo *.swp
	a.out .coverage .eslintcache CMakeCache.txt .DS_Store Thumbs.db`)

// builtIn is weaker than any file, so a project can take a name back with "!".
var builtIn = &ruleFile{rules: parse("**/" + strings.Join(caches, "/\n**/") + "/\n" + strings.Join(outputs, "\n"))}

func inCache(dir string) bool {
	return slices.ContainsFunc(caches, func(cache string) bool { return strings.Contains(dir+"/", "/"+cache+"/") })
}
