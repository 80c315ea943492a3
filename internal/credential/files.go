package credential

import (
	"path/filepath"
	"slices"
	"strings"
)

// HomePlaces are where tools keep credentials in a home.
var HomePlaces = strings.Fields(`.ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf
	.git-credentials .password-store .vault-token .terraform.d .pki .mozilla .bash_history .zsh_history
	.config/gh .config/gcloud .config/git .config/op .config/rclone .config/containers .config/chromium .config/google-chrome
	.local/share/keyrings .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties`)

// FilePatterns match the names of files that hold a project's credentials.
var FilePatterns = []string{".env", ".env.*", ".netrc", "*.tfstate", "id_rsa", "id_ed25519"}

// IsTemplate says whether a file only shows what such a one would look like.
func IsTemplate(path string) bool {
	return slices.Contains([]string{".example", ".sample", ".template", ".dist"}, filepath.Ext(path))
}
