package e2e

import (
	"testing"

	"agent-supervisor/internal/rig"
)

func TestCompilerCachesAreWarmInTheNextUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		r.Write("a.c", "int one(void) { return 1; }\n")
		become()
		const build = `ccache -z >/dev/null; ccache gcc -c a.c; ccache --print-stats | grep ^direct_cache_hit`
		r.Shell(build, "--cache").Want(0).Prints("direct_cache_hit\t0\n")
		r.Shell(build, "--cache").Want(0).Prints("direct_cache_hit\t1\n")
		r.Shell(build).Want(0).Prints("direct_cache_hit\t0\n")
		wantNothingBlocked(r)
	})
}

func TestAnyToolsCacheLastsButNoAgents(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		const places = `cd; for dir in .cache/any-tool .cache/sccache .bundle/cache .yarn/berry/cache .bun/install/cache .nuget/packages .cache/opencode .cache/copilot; do `
		r.Shell(places+`mkdir -p $dir; touch $dir/kept; done; touch .cache/ccache/ccache.conf
			for dir in opencode pip; do ! mv .cache/$dir .cache/moved && ! rmdir .cache/$dir || exit; done
			git init -q .cache/any-tool/clone; touch .cache/any-tool/clone/AGENTS.md`, "--cache").Want(0)
		r.Shell(places+`test ! -e $dir/kept || echo $dir; done; ls .cache/ccache; chmod 0 .cache`, "--cache").Want(0).
			Prints(".cache/any-tool\n.cache/sccache\n.bundle/cache\n.yarn/berry/cache\n.bun/install/cache\n.nuget/packages\n")
		r.Shell(`touch ~/.cache/usable`, "--cache").Want(0)
		wantNothingBlocked(r)
	})
}
