package images_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"agent-supervisor/images"
	"agent-supervisor/internal/rig"
)

// pullVia pulls from a registry that works as the public ones do: it takes a
// token from a service that checks the login, and redirects blobs to storage.
func pullVia(t *testing.T, dir images.Store, blobs rig.Blobs, image ocispec.Descriptor, storage http.HandlerFunc) (images.Record, error) {
	store := httptest.NewServer(storage)
	defer store.Close()
	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token" && r.FormValue("password") == "word":
			fmt.Fprint(w, `{"access_token":"granted"}`)
		case r.Header.Get("Authorization") != "Bearer granted":
			w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case path.Dir(r.URL.Path) == "/v2/tools/manifests":
			w.Header().Set("Content-Type", image.MediaType)
			_, _ = w.Write(blobs[image.Digest])
		default:
			http.Redirect(w, r, store.URL+"/"+path.Base(r.URL.Path), http.StatusTemporaryRedirect)
		}
	}))
	defer registry.Close()
	host, config := registry.Listener.Addr().String(), filepath.Join(t.TempDir(), "config.json")
	rig.Must(t, os.WriteFile(config, fmt.Appendf(nil, `{"auths":{%q:{"username":"me","password":"word"}}}`, host), 0o600))
	t.Setenv("DOCKER_CONFIG", filepath.Dir(config))
	return dir.Pull(t.Context(), host+"/tools", nil)
}

func TestPullTakesATokenAndAsksNoOtherURL(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the manifest's URL was fetched") }))
	defer elsewhere.Close()
	layer := rig.Tar(t, rig.File("file", "twice"))
	blobs := rig.Blobs{}
	var manifest ocispec.Manifest
	rig.Must(t, json.Unmarshal(blobs[blobs.AddImage(t, rig.NewImage("", layer, layer)).Digest], &manifest))
	manifest.Config.URLs = []string{elsewhere.URL}
	document, err := json.Marshal(manifest)
	rig.Must(t, err)

	dir := images.Store(t.TempDir())
	record, err := pullVia(t, dir, blobs, blobs.Add(manifest.MediaType, document), func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(blobs[digest.Digest(path.Base(r.URL.Path))])
	})
	rig.Must(t, err)
	wantFile(t, mustOpen(t, dir, record.Ref), "file", "twice")
}

func TestAHostThatARegistryRedirectsToGetsNoLogin(t *testing.T) {
	blobs := rig.Blobs{}
	dir := images.Store(t.TempDir())
	_, err := pullVia(t, dir, blobs, blobs.AddImage(t, oneFile(t, "", "")), func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "" || r.FormValue("password") != "" {
			t.Error("the login was sent")
		}
		w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token"`)
		w.WriteHeader(http.StatusUnauthorized)
	})
	wantFailure(t, err, "read its configuration")
	wantRoots(t, dir, 0)
}
