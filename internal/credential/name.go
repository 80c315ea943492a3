package credential

import (
	"path/filepath"
	"slices"
	"strings"
)

// MayHold says whether a file's name is one under which people and tools keep
// credentials. It is asked of every file in a workspace, so it uses no patterns.
func MayHold(name string) bool {
	extension := filepath.Ext(name)
	switch {
	case strings.HasSuffix(name, "~"):
		return MayHold(strings.TrimRight(name, "~"))
	case extension == ".bak" || extension == ".old" || extension == ".orig" || extension == ".backup" || extension == ".local":
		return MayHold(strings.TrimSuffix(name, extension))
	case IsDotenv(name):
		return !IsTemplate(name)
	case isKeptBy(name):
		return true
	}
	switch extension {
	case ".pem", ".key", ".p8", ".ppk", ".tfvars", ".tfstate", ".kubeconfig", ".token", ".secret", ".secrets", ".ovpn":
		return true
	case "", name, ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".txt", ".csv", ".xml", ".asc":
		return tells(strings.ToLower(name)) && !IsTemplate(name) || isGoogleKey(name)
	}
	return false
}

// IsDotenv says whether a file's name is like .env, .env.local, .envrc or prod.env.
func IsDotenv(name string) bool {
	return strings.HasPrefix(name, ".env") || strings.HasSuffix(name, ".env") || strings.HasPrefix(name, ".dev.vars") || name == ".flaskenv"
}

// isKeptBy knows the names that tools give to files with a login in them.
func isKeptBy(name string) bool {
	switch name {
	case ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", ".bunfig.toml", ".pypirc", "pip.conf", ".netrc", "_netrc", ".pgpass", ".my.cnf",
		".s3cfg", ".boto", ".dockercfg", ".terraformrc", ".sentryclirc", ".databrickscfg", ".gitconfig", ".gitmodules", "rclone.conf", "hosts.yml",
		"auth.json", "auth.toml", ".mcp.json", "mcp.json", "settings.xml", "nuget.config", "NuGet.Config",
		"gradle.properties", "sentry.properties", "appsettings.Development.json", "database.yml", "wp-config.php",
		"config", "config.json", "config.yml", "config.yaml", "config.toml", "config.ini":
		return true
	}
	return false
}

// tells says whether a name in lower case has a word for a credential, or for settings that stay on one machine.
func tells(name string) bool {
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r < 'a' || r > 'z' }) {
		switch strings.TrimSuffix(word, "s") {
		case "secret", "credential", "cred", "token", "password", "passwd", "pas", "key", "apikey", "accesskey", "privatekey", "keyfile", "keystore",
			"serviceaccount", "serviceaccountkey", "account", "sa", "adminsdk", "kubeconfig", "rsa", "dsa", "ecdsa", "local", "override":
			return true
		}
	}
	return strings.Contains(name, "ed25519")
}

// isGoogleKey knows the name of a service account's key as it is downloaded: the project, and 12 digits of the key's ID.
func isGoogleKey(name string) bool {
	stem, isJSON := strings.CutSuffix(name, ".json")
	id := stem[strings.LastIndexByte(stem, '-')+1:]
	return isJSON && len(id) == 12 && id != stem && strings.Trim(id, "0123456789abcdef") == ""
}

// IsTemplate says whether a file only shows what such a one would look like, as .env.example and secrets.sample.yml do.
func IsTemplate(path string) bool {
	words := strings.FieldsFunc(filepath.Base(path), func(r rune) bool { return r == '.' || r == '-' || r == '_' })
	return slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"example", "sample", "template", "dist", "tpl", "tmpl"}, word)
	})
}
