package certificates

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// The places of the system's own stores, in the common distributions.
var (
	systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}
	javaStores    = []string{"/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"}
)

// ForAgents prepares the unit to trust its gateway, as far as agents need. Its other programs are left as they are.
// Shown lists the unit's mounts.
func (t *Trust) ForAgents(shown []policy.Mount) {
	if t.files[bundleName] == nil {
		var system []byte
		for _, name := range systemBundles {
			if _, system = t.inImage(name); system != nil {
				break
			}
		}
		if system == nil {
			// The variables below replace the authorities that a program has built in.
			system = hostBundle()
		}
		t.addFile(bundleName, slices.Concat(system, []byte("\n"), t.callers))
	}
	t.copyOwn(shown)
	t.offer(Bundle, append(agentVariables(), "SSL_CERT_FILE")...)
	// Node adds this file to its own authorities, and reads all of it at each start.
	t.offer(t.addFile("gateway.pem", nil), "NODE_EXTRA_CA_CERTS")
}

func hostBundle() []byte {
	for _, name := range systemBundles {
		if content, err := safefs.ReadFile(name, maxSize); err == nil {
			return content
		}
	}
	return nil
}

// ForAll does that for every common TLS library. Those that heed no variable have their stores covered.
func (t *Trust) ForAll(shown []policy.Mount) {
	t.ForAgents(shown)
	t.offer(Bundle, "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT")
	t.offer(t.gitBundle(), "GIT_SSL_CAINFO")
	for _, name := range systemBundles {
		t.cover(name, shown, appendPEM)
	}
	for _, name := range slices.Concat(javaStores, t.ownJavaStores()) {
		t.cover(name, shown, appendToJavaStore)
	}
}

func (t *Trust) addFile(name string, content []byte) (inUnit string) {
	t.files[name], t.stores[name] = content, appendPEM
	return path.Join(Dir, name)
}

// offer sets the variables that have no value yet.
func (t *Trust) offer(file string, variables ...string) {
	for _, variable := range variables {
		if _, own := t.site.Policy.Env[variable]; !own && !t.given[variable] && t.news.Env[variable] == "" {
			t.news.Env[variable] = file
		}
	}
}

// copyOwn takes over the files that the workload's or the image's own variables name.
func (t *Trust) copyOwn(shown []policy.Mount) {
	for _, variable := range slices.Concat(fileVariables, agentVariables()) {
		file, set := t.site.Policy.Env[variable]
		if !set {
			file = t.imageVariable(variable)
		}
		if file == "" || t.given[variable] || t.news.Env[variable] != "" {
			continue
		}
		if !filepath.IsAbs(file) {
			file = filepath.Join(t.site.Policy.Workspace, file)
		}
		_, content := t.inImage(file)
		for _, m := range shown {
			if rest, ok := safefs.Rel(m.Target, file); ok {
				content, _ = safefs.ReadFile(safefs.Join(m.Source, rest), maxSize) // A program could not read it either.
			}
		}
		t.news.Env[variable] = t.addFile(variable+".pem", extract(content))
	}
}

// gitBundle keeps the authority of git's settings, which give way to the variable.
func (t *Trust) gitBundle() string {
	user := gitdir.User{Home: t.site.Caller.Home, LookupEnv: t.site.Caller.LookupEnv}
	own, err := read(user.Expand(user.Config().All().Get("http.sslcainfo")))
	if err != nil {
		return Bundle
	}
	return t.addFile("git.pem", slices.Concat(t.files[bundleName], own))
}

func (t *Trust) imageVariable(name string) string {
	if t.image == nil {
		return ""
	}
	for _, variable := range t.image.Env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// inImage reads a file of the image, or else of the host, and says where its links lead there.
func (t *Trust) inImage(name string) (resolved string, content []byte) {
	root := "/"
	if t.image != nil {
		root = t.image.Rootfs
	}
	dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", nil
	}
	defer unix.Close(dir)
	fd, err := safefs.Resolve(dir, name, unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_IN_ROOT})
	if err != nil {
		return "", nil
	}
	defer unix.Close(fd)
	// A store that cannot be found or read is none.
	root, _ = safefs.PathOf(dir)
	onHost, _ := safefs.PathOf(fd)
	content, _ = safefs.ReadFile(onHost, maxSize)
	rest, _ := safefs.Rel(root, onHost)
	return "/" + rest, content
}

// cover puts a copy over a store that the unit has, unless that is the workload's own.
func (t *Trust) cover(name string, shown []policy.Mount, add func(content, authority []byte) []byte) {
	target, content := t.inImage(name)
	has := t.image != nil || hostimage.Has(target) || safefs.Within("/etc", target)
	for _, m := range shown {
		if safefs.Within(m.Target, target) {
			has = t.image == nil && m.Source == m.Target && !m.Writable
		}
	}
	if content == nil || !has || t.given[target] {
		return
	}
	copyName := fmt.Sprint("store", len(t.files))
	t.files[copyName], t.stores[copyName] = content, add
	t.mount(copyName, target)
}

// ownJavaStores are those of the runtimes that the unit would start.
func (t *Trust) ownJavaStores() (stores []string) {
	homes, dirs := []string{t.imageVariable("JAVA_HOME"), t.site.Policy.Env["JAVA_HOME"]}, t.imageVariable("PATH")
	if t.image == nil {
		homes[0], dirs = t.site.Getenv("JAVA_HOME"), t.site.Getenv("PATH")
	}
	for _, dir := range filepath.SplitList(dirs) {
		if java, _ := t.inImage(dir + "/java"); java != "" {
			homes = append(homes, filepath.Dir(filepath.Dir(java)))
		}
	}
	for _, home := range slices.DeleteFunc(homes, func(home string) bool { return home == "" }) {
		stores = append(stores, home+"/lib/security/cacerts", home+"/jre/lib/security/cacerts")
	}
	return stores
}
