package scaffold

import (
	"fmt"
	"path"

	"agent-supervisor/policy"
)

// composeFile prefers the one that Docker Compose finds. One with a name such as compose.test.yaml is often only an override.
func (p project) composeFile() string {
	variant := func(kind string) (names []string) {
		for _, name := range policy.ComposeNames() {
			extension := path.Ext(name)
			stem := name[:len(name)-len(extension)]
			names = append(names, stem+"."+kind+extension, stem+"-"+kind+extension)
		}
		return names
	}
	for _, dir := range []string{".", "docker", ".docker", "dev", ".devcontainer"} {
		for _, names := range [][]string{policy.ComposeNames(), variant("test"), variant("dev"), variant("local")} {
			for _, name := range names {
				if name = path.Join(dir, name); p.mentions("services", name) {
					return name
				}
			}
		}
	}
	return ""
}

// compose returns the draft's line for the project's Compose file, and a note, if it has one.
func (p project) compose() (line string, notes []string) {
	name := p.composeFile()
	if name == "" {
		return "", nil
	}
	return fmt.Sprintf("    # compose: %s # its services, for each unit alone\n", name),
		[]string{fmt.Sprintf(`to give each unit the services of %s, uncomment "compose", then run "supervisor trust" and "supervisor image pull"`, name)}
}
