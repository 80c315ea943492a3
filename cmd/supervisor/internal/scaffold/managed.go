package scaffold

// ruby comes before node, since a Rails application has a package.json for its assets.
func (p project) ruby() string {
	switch {
	case !p.has("Gemfile"):
		return ""
	case p.has(".rspec", "spec/*_spec.rb", "spec/*/*_spec.rb"):
		return "bundle, exec, rspec"
	case p.has("bin/rails"):
		return "bundle, exec, rails, test"
	case p.has("Rakefile") && p.has("test/*.rb", "test/*/*.rb"):
		return "bundle, exec, rake, test"
	}
	return ""
}

func (p project) dotnet() string {
	switch {
	case !p.has("*.sln", "*.slnx", "*.[cf]sproj", "*.vbproj"):
		return ""
	case p.has("*[tT]est*.*proj", "*/*[tT]est*.*proj", "*/*/*[tT]est*.*proj"):
		return "dotnet, test"
	}
	return "dotnet, build"
}
