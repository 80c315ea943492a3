package preset

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/toolchains"
)

const (
	// hostDir has what comes from the host's own directories, such as /usr, where an image has its own.
	hostDir = "/opt/supervisor/host"
	// fallback runs in place of an agent that the image lacks.
	fallback = agents.BinDir + "/.host-agent"
	// maxInterpreters is how many scripts the kernel lets run one another.
	maxInterpreters = 4
)

// portable are the interpreters that need no files but their libraries.
var portable = strings.Fields(`node bun deno bash`)

// searchPath finds an image's own program, passing over the launcher.
const searchPath = `program=$(IFS=:; set -f; for dir in $PATH; do
	if [ "$dir" != %[1]s ] && [ -x "$dir/%[2]s" ]; then echo "$dir/%[2]s"; break; fi
done)
`

// chooseInImage returns the launcher's lines that choose the image's own program, or else the host's.
// It is looked for in the unit too, since an entrypoint may change the PATH.
func (p *planner) chooseInImage(program string, isAgent bool) (script string, err error) {
	script = "program=" + text.Quote(program) + "\n"
	if !strings.Contains(program, "/") {
		script = fmt.Sprintf(searchPath, agents.BinDir, program)
	}
	image, bare := p.site.Image, guest{planner: p}
	if image != nil && isAgent && !bare.fs().hasProgram("/bin/sh") {
		return "", fmt.Errorf("the image %s has no /bin/sh, which the preset needs to start %s; use one with a shell", p.site.Policy.Image, p.agent.Program)
	}
	if image == nil || bare.finds(program) != "" {
		return script, nil
	}
	script += `[ -x "$program" ] || program=` + fallback + "\n"
	g, err := bare.bringAgent(program)
	if err == nil {
		p.addInstalled(g.kit)
		p.files[fallback] = shellScript(g.script())
		return script, nil
	}
	err = fmt.Errorf("the image %s has no %s, and %w; install it in the image with %q", p.site.Policy.Image, program, err, p.agent.Install)
	if isAgent && len(image.Entrypoint) == 0 {
		return "", err
	}
	p.files[fallback] = shellScript(fmt.Sprintf("printf 'supervisor: %%s\\n' %s >&2; exit 127", text.Quote(text.Line(err.Error()))))
	return script, nil
}

// guest is a program of the host's in an image. Its methods return a new one, so a try that fails leaves nothing.
type guest struct {
	planner *planner
	kit     kit.Kit
	command []string
}

// script puts the guest's directories last, so that the project gets the image's programs.
func (g guest) script() string {
	lines := ""
	for _, dir := range g.kit.Path {
		lines += "PATH=$PATH:" + text.Quote(dir) + "\n"
	}
	lines += "exec"
	for _, word := range g.command {
		lines += " " + text.Quote(word)
	}
	return lines + ` "$@"`
}

func (g guest) fs() unitFS {
	site := g.planner.site
	workspace := policy.Mount{Source: site.Policy.Workspace, Target: site.Policy.Workspace}
	return unitFS{site.Image.Rootfs, slices.Concat(g.kit.Mounts, []policy.Mount{workspace}, site.Policy.Mounts), g.kit.Links}
}

// finds returns the path of a program that the unit has by that name, or "".
func (g guest) finds(named string) string {
	site := g.planner.site
	dirs := []string{""}
	if !strings.Contains(named, "/") {
		dirs = g.searched()
	}
	for _, dir := range dirs {
		path := filepath.Join(dir, named)
		if !filepath.IsAbs(path) {
			path = filepath.Join(site.Policy.Workspace, path)
		}
		if g.fs().hasProgram(path) {
			return path
		}
	}
	return ""
}

// searched lists the directories on the unit's PATH.
func (g guest) searched() []string {
	site := g.planner.site
	if own, set := site.Policy.Env["PATH"]; set {
		return filepath.SplitList(own)
	}
	path := "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	for _, variable := range site.Image.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			path = value
		}
	}
	return filepath.SplitList(path)
}

// bringAgent tries the program that the user runs, and then the compiled ones that its package would choose from.
func (g guest) bringAgent(named string) (guest, error) {
	g, path, err := g.take(named)
	if err != nil {
		return g, err
	}
	running, err := g.run(path, maxInterpreters)
	if err == nil {
		return running, nil
	}
	for _, compiled := range g.compiled(path) {
		if running, failure := g.run(compiled, 0); failure == nil {
			return running, nil
		}
	}
	return g, fmt.Errorf("the host's cannot run there: it %w", err)
}

// compiled looks for those where Node would look for a script's packages.
func (g guest) compiled(script string) (paths []string) {
	pattern := g.planner.agent.Compiled
	for dir := filepath.Dir(script); pattern != "" && kit.Covered(g.kit.Mounts, dir); dir = filepath.Dir(dir) {
		packages := filepath.Join(dir, "node_modules")
		if filepath.Base(dir) == "node_modules" {
			packages = dir
		}
		onHost := g.fs().onHost(packages)
		matches, _ := filepath.Glob(filepath.Join(glob.Literal(onHost), pattern)) // The patterns are constant.
		for _, match := range matches {
			paths = append(paths, packages+strings.TrimPrefix(match, onHost))
		}
	}
	return paths
}

// take adds the installation of one of the host's programs, and returns the program's path in the unit.
func (g guest) take(named string) (_ guest, path string, err error) {
	site := g.planner.site
	path, k, found := toolchains.Program(site, named)
	if !found || !filepath.IsAbs(path) {
		return g, "", errors.New("the host has none to bring along")
	}
	k.Mounts = slices.DeleteFunc(k.Mounts, func(m policy.Mount) bool { return hostimage.Has(m.Target) })
	k.Path = slices.DeleteFunc(k.Path, hostimage.Has)
	taken := func(path string) bool {
		_, err := os.Lstat(site.Image.Rootfs + path)
		return err == nil
	}
	maps.DeleteFunc(k.Links, func(name, _ string) bool { return taken(name) })
	if hostimage.Has(path) {
		installation := path
		if before, _, packaged := strings.Cut(path, "/node_modules/"); packaged {
			installation = before + "/node_modules"
		}
		k.Mounts, path = append(k.Mounts, policy.Mount{Source: installation, Target: hostDir + installation}), hostDir+path
	}
	for _, m := range k.Mounts {
		if taken(m.Target) {
			return g, "", fmt.Errorf("the host's %s would cover the image's own", m.Target)
		}
	}
	var both kit.Kit
	both.Add(g.kit)
	both.Add(k)
	g.kit = both
	return g, path, nil
}

// run finds the command for a file of the unit. Its error says what that file needs.
func (g guest) run(path string, interpreters int) (guest, error) {
	files := g.fs()
	g.command = []string{path}
	if program := files.readLinked(path); program != nil {
		return g, files.checkLoading(program)
	}
	file := files.follow(path)
	if file == "" || interpreters == 0 {
		return g, errors.New("needs files that the unit lacks")
	}
	words := strings.Fields(toolchains.Interpreter(files.onHost(file)))
	if len(words) > 1 && filepath.Base(words[0]) == "env" {
		words = slices.DeleteFunc(words[1:], func(word string) bool { return word == "-S" })
	}
	if len(words) == 0 || strings.HasPrefix(words[0], "-") || strings.Contains(words[0], "=") {
		return g, nil // The shell or env will see to it.
	}
	g, err := g.interpret(words[0], interpreters-1)
	g.command = slices.Concat(g.command, words[1:], []string{path})
	return g, err
}

// interpret finds the command for a script's interpreter: the host's if that can run, and else the image's.
func (g guest) interpret(named string, interpreters int) (guest, error) {
	if filepath.IsAbs(named) && !hostimage.Has(named) {
		// The interpreter of a virtual environment is a link to the one version that its packages are for.
		if wanted, _ := filepath.EvalSymlinks(named); hostimage.Has(wanted) && filepath.Base(g.fs().follow(named)) != filepath.Base(wanted) {
			return g, fmt.Errorf("needs %s, which the image lacks", wanted)
		}
	}
	if filepath.IsAbs(named) && g.finds(named) != "" {
		return g.run(named, interpreters)
	}
	lack := fmt.Errorf("needs %s, which the image lacks", named)
	with, path, err := g.take(named)
	if err == nil && (!strings.HasPrefix(path, hostDir) || slices.Contains(portable, filepath.Base(named))) {
		if with, err = with.run(path, interpreters); err == nil {
			return with, nil
		}
		lack = fmt.Errorf("needs %s, and the host's %w", filepath.Base(named), err)
	}
	if own := g.finds(filepath.Base(named)); own != "" {
		g.command = []string{own}
		return g, nil
	}
	return g, lack
}
