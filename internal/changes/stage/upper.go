package stage

// Upper is the directory that holds the files which the unit wrote in its workspace.
func (s *Stage) Upper() string { return s.path(s.workspaceLayer().upper) }
