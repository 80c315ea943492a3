package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestTheUsersSettingsHoldInAUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("package.json", `{"scripts":{"postinstall":"touch ran"}}`)
		const install = `npm install --offline --no-audit >/dev/null; ls ran 2>/dev/null; rm -f ran; `
		become()
		r.Shell(install, nodeFlags(t)...).Want(0).Prints("ran\n")

		r.Host(`mkdir -p ~/.cargo ~/.gradle ~/xdg/pip
			printf 'org.gradle.offline=true\nnexusPassword=made-up-4711\n' > ~/.gradle/gradle.properties
			printf 'ignore-scripts=true\n//npm.corp.test/:_authToken=made-up-4711\n' > ~/.npmrc
			printf '[global]\nindex-url = https://me:made-up-4711@pypi.corp.test/simple\n' > ~/xdg/pip/pip.conf
			printf '[net]\noffline = true\n[registry]\ntoken = "made-up-4711"\n' > ~/.cargo/config.toml`)
		r.Env = append(r.Env, "XDG_CONFIG_HOME="+r.Home+"/xdg", "YARN_ENABLE_SCRIPTS=false", "YARN_NPM_AUTH_TOKEN=made-up-4711")
		become()
		const look = `cat ~/.gradle/gradle.properties; grep offline ~/.cargo/config.toml; grep corp ~/.config/pip/pip.conf; echo $YARN_ENABLE_SCRIPTS; env | grep -c made-up; grep -rl made-up ~; true`
		const seen = "org.gradle.offline=true\noffline = true\nindex-url = https://pypi.corp.test/simple\nfalse\n0\n"
		if said := r.Shell(install+look, nodeFlags(t)...).Want(0).Prints(seen).Stderr; strings.Contains(said, notice) {
			t.Errorf("only logins differ, but it said:\n%s", said)
		}
		// The cache is shared, so a unit may not change the settings in it.
		r.Shell(`! (echo > ~/.cargo/config.toml) 2>/dev/null && { `+look+`; }`, "--cache").Want(0).Prints(seen)

		r.Host(`echo 'broken made-up-4711' >> ~/.cargo/config.toml`)
		r.Shell(`test ! -e ~/.cargo/config.toml`).Want(0, notice+"~/.cargo/config.toml;")
		wantNotStored(t, r, "made-up-4711")
	})
}

func TestSettingsHoldBesideACredential(t *testing.T) {
	t.Parallel()
	r, _ := npmRig(t)
	r.Write("package.json", `{"dependencies":{"@corp/two":"1.0.0"},"scripts":{"postinstall":"touch ran"}}`)
	r.Host(`echo ignore-scripts=true >> ~/.npmrc`)
	r.Unprivileged()
	const install = "npm install --no-audit --fetch-retries 0 --no-update-notifier"
	said := r.Shell(install, nodeFlags(t)...).Want(1, "your npm registry npm.corp.test").Stderr
	if strings.Contains(said, "registry.npmjs.org") {
		t.Errorf("the advice names the public registry:\n%s", said)
	}
	const check = install + ` >&2 && ls node_modules/@corp && rm -r node_modules && test ! -e ran`
	r.Shell(check, append(nodeFlags(t), "--credential", "npm", "--cache")...).Want(0).Prints("two\n")
	unit := startLiveShell(r, append(nodeFlags(t), "--name", "agent")...)
	r.Run("allow", "agent", "--credential", "npm").Want(0)
	wantInOrder(t, unit.must(check), "two\n")
	unit.end(0)
}
