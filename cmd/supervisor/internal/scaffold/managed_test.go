package scaffold

import (
	"strings"
	"testing"
)

func TestCommandsOfRubyAndDotnet(t *testing.T) {
	const node = ` package.json={"scripts":{"build":"vite"}}`
	for files, want := range map[string]string{
		"Gemfile spec/models/a_spec.rb" + node: "bundle exec rspec",
		"Gemfile bin/rails Rakefile":           "bundle exec rails test",
		"Gemfile Rakefile test/a_test.rb":      "bundle exec rake test",
		"Gemfile" + node:                       "npm run build",
		"app.sln tests/App/App.Tests.csproj":   "dotnet test",
		"app.fsproj":                           "dotnet build",
	} {
		if got, _, _ := drafted(t, strings.Fields(files)...); got != want {
			t.Errorf("%s: got %q, want %q", files, got, want)
		}
	}
}
