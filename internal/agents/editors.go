package agents

// These run in an editor, on the host, so only their files matter.

func cursor() Agent { return Agent{Name: "cursor", Protected: []string{"**/.cursor", ".cursorrules"}} }

func editors() Agent {
	return Agent{Name: "editors", Protected: []string{".clinerules", ".roo", ".roorules", ".roomodes", ".windsurf", ".windsurfrules", ".continue"}}
}
