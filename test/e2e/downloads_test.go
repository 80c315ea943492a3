package e2e

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"agent-supervisor/internal/rig"
)

const lfsContent = "a large picture\n"

// serveStorage has the services of three groups send their clients on, as the real ones do. It counts the uploads.
func serveStorage(t *testing.T, web *rig.Web) *atomic.Int32 {
	var module bytes.Buffer
	packed := zip.NewWriter(&module)
	file, err := packed.Create("example.com/large@v1.0.0/go.mod")
	rig.Must(t, err)
	fmt.Fprintln(file, "module example.com/large")
	rig.Must(t, packed.Close())

	const asset = "release-assets.githubusercontent.com/github-production-release-asset/1/2"
	const release = "github.com/gradle/gradle-distributions/releases/download/v9.0.0/gradle-9.0.0-bin.zip"
	for from, to := range map[string]string{
		"proxy.golang.org/example.com/large/@v/v1.0.0.zip":       "storage.googleapis.com/proxy-golang-org-prod/1f-example.com:large-v1.0.0.zip?Expires=1&Signature=a%2Fb",
		"services.gradle.org/distributions/gradle-9.0.0-bin.zip": release,
		release: asset + "?sig=a&jwt=b",
	} {
		web.Mux.Handle(from, http.RedirectHandler("https://"+to, http.StatusFound))
	}
	uploads := new(atomic.Int32)
	for place, content := range map[string]string{
		"proxy.golang.org/example.com/large/@v/v1.0.0.info": `{"Version": "v1.0.0"}`,
		"proxy.golang.org/example.com/large/@v/v1.0.0.mod":  "module example.com/large\n",
		"storage.googleapis.com/":                           module.String(),
		asset:                                               "gradle\n",
		"github.com/acme/app.git/info/lfs/objects/batch": fmt.Sprintf(`{"objects": [{"oid": "%x", "size": %d, "actions": {"download": `+
			`{"href": "https://github-cloud.githubusercontent.com/alambic/media/1?X-Amz-Signature=a"}}}]}`, sha256.Sum256([]byte(lfsContent)), len(lfsContent)),
		"github-cloud.githubusercontent.com/": lfsContent,
		"github-cloud.s3.amazonaws.com/":      "",
	} {
		web.Mux.HandleFunc(place, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodPut {
				uploads.Add(1)
				// An early reply would reset the stream, which curl takes for a failure.
				_, _ = io.Copy(io.Discard, r.Body)
			}
			w.Header().Set("Content-Type", "application/json")
			_, _ = io.WriteString(w, content)
		})
	}
	return uploads
}

func TestAGroupsToolsFollowTheirRedirectsAndUploadNothing(t *testing.T) {
	t.Parallel()
	clients := buildNetClients(t)
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		web := r.NewWeb()
		r.Trust(web)
		uploads := serveStorage(t, web)
		r.Write("pointer", fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n", sha256.Sum256([]byte(lfsContent)), len(lfsContent)))
		r.Host("cp " + clients + "/* .; git init -q; git remote add origin https://github.com/acme/app.git")
		become()

		r.Shell(`GONOSUMDB=example.com GOPROXY=https://proxy.golang.org go mod download example.com/large@v1.0.0 && cat ~/go/pkg/mod/example.com/*/go.mod
			curl -sSL https://services.gradle.org/distributions/gradle-9.0.0-bin.zip
			java -Xshare:auto -XX:TieredStopAtLevel=1 Get https://release-assets.githubusercontent.com/github-production-release-asset/1/2`,
			"--allow-host", "@go", "--allow-host", "@maven").Want(0, "nothing blocked").Prints("module example.com/large\ngradle\ngradle\n")
		r.Shell(`git lfs smudge < pointer`, "--allow-host", "@github").Want(0, "nothing blocked").Prints(lfsContent)

		const upload = `for to in storage.googleapis.com/mine/a storage.googleapis.com/proxy-golang-org-prod/a github-cloud.s3.amazonaws.com/a; do
			curl -so /dev/null -w '%{http_code} ' -T pointer https://$to; done`
		r.Shell(upload, "--allow-host", "@go", "--allow-host", "@github").Want(0, "open only for downloads").Prints("403 403 403 ")
		if uploads.Load() != 0 {
			t.Error("an upload arrived")
		}
		r.Shell(upload, "--allow-host", "@go", "--allow-host", "storage.googleapis.com", "--allow-host", "*.s3.amazonaws.com").Want(0).Prints("200 200 200 ")
	})
}

func TestARunningUnitIsGivenAGroupsDownloadsAndLosesThem(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	web := r.NewWeb()
	r.Trust(web)
	serveStorage(t, web)
	r.Unprivileged()
	unit := r.Background(r.Command("run", "--name", "live", "--", "sh", "-c", `echo ready; read go
		curl -sSL https://services.gradle.org/distributions/gradle-9.0.0-bin.zip; read go
		curl -s https://release-assets.githubusercontent.com/github-production-release-asset/1/2 || echo refused`))
	unit.Await("ready")
	r.Run("allow", "live", "--host", "@maven").Want(0)
	r.Run("allow", "live", "--host", "@maven").Want(0)
	fmt.Fprintln(unit.Input)
	unit.Await("gradle\n")
	r.Run("revoke", "live", "--host", "@maven").Want(0)
	fmt.Fprintln(unit.Input)
	unit.Finish().Want(0).Prints("ready\ngradle\nrefused\n")
	if log := r.Run("audit", "--json", "live").Stdout + r.Run("audit", "export", "--activity", "live").Stdout; !strings.Contains(log, "github.com/gradle/gradle-distributions/releases/download/**") || strings.Contains(log, "sig=a") {
		t.Errorf("the log lacks the grant, or has a signed URL:\n%s", log)
	}
}
