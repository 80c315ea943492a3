package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/crypto/bcrypt"

	"agent-supervisor/internal/rig"
)

const registryPassword = "made-up:password"

// testRegistry is Debian's docker-registry, with one user and one repository.
type testRegistry struct {
	*rig.Rig
	address, storage string
	pushed           rig.Blobs
}

func startRegistry(r *rig.Rig) *testRegistry {
	dir := r.T.TempDir()
	registry := &testRegistry{Rig: r, address: fmt.Sprintf("127.0.0.1:%d", rig.FreePort(r.T)), storage: dir}
	hash, err := bcrypt.GenerateFromPassword([]byte(registryPassword), bcrypt.MinCost)
	rig.Must(r.T, err)
	rig.Must(r.T, os.WriteFile(dir+"/users", append([]byte("me:"), hash...), 0o644))
	rig.Must(r.T, os.WriteFile(dir+"/config.yml", fmt.Appendf(nil, `version: 0.1
storage: {filesystem: {rootdirectory: %[1]s}}
http: {addr: "%[2]s"}
auth: {htpasswd: {realm: test, path: %[1]s/users}}
`, dir, registry.address), 0o644))
	server := r.Program("docker-registry", "serve", dir+"/config.yml")
	rig.Must(r.T, server.Start())
	r.T.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	r.Eventually("the registry listens", func() bool {
		conn, err := net.Dial("tcp", registry.address)
		return err == nil && conn.Close() == nil
	})
	return registry
}

func (r *testRegistry) send(method, url, mediaType string, body []byte) (location string) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	rig.Must(r.T, err)
	request.SetBasicAuth("me", registryPassword)
	request.Header.Set("Content-Type", mediaType)
	reply, err := http.DefaultClient.Do(request)
	rig.Must(r.T, err)
	defer reply.Body.Close()
	if reply.StatusCode/100 != 2 {
		r.T.Fatalf("%s %s: %s", method, url, reply.Status)
	}
	return reply.Header.Get("Location")
}

func (r *testRegistry) manifest(desc ocispec.Descriptor) (m ocispec.Manifest) {
	rig.Must(r.T, json.Unmarshal(r.pushed[desc.Digest], &m))
	return m
}

// push uploads an image, or an index of images that were pushed before.
func (r *testRegistry) push(blobs rig.Blobs, desc ocispec.Descriptor, tag string) {
	r.pushed = blobs
	base := "http://" + r.address + "/v2/team/tools/"
	if m := r.manifest(desc); len(m.Layers) > 0 {
		for _, blob := range append(m.Layers, m.Config) {
			upload := r.send(http.MethodPost, base+"blobs/uploads/", "", nil)
			r.send(http.MethodPut, upload+"&digest="+blob.Digest.String(), "application/octet-stream", blobs[blob.Digest])
		}
	}
	r.send(http.MethodPut, base+"manifests/"+tag, desc.MediaType, blobs[desc.Digest])
}

// corrupt changes what the registry serves as an image's first layer.
func (r *testRegistry) corrupt(desc ocispec.Descriptor) {
	layer := r.manifest(desc).Layers[0]
	hex := layer.Digest.Encoded()
	rig.Must(r.T, os.WriteFile(filepath.Join(r.storage, "docker/registry/v2/blobs/sha256", hex[:2], hex, "data"), make([]byte, layer.Size), 0o644))
}

func TestAStalledPullShowsItsProgressAndCanBeInterrupted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	registry := startRegistry(r)
	blobs := rig.Blobs{}
	image := blobs.AddImage(t, rig.Busybox(t, ""))
	registry.push(blobs, image, "1")
	layer := registry.manifest(image).Layers[0]
	rest := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.address})
	stalling := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, layer.Digest.String()) {
			r.SetBasicAuth("me", registryPassword)
			rest.ServeHTTP(w, r)
			return
		}
		_, _ = w.Write(blobs[layer.Digest][:layer.Size*6/10])
		<-r.Context().Done()
	}))
	t.Cleanup(stalling.Close)

	pull := r.Program("script", "--quiet", "--flush", "--return", "--command", "exec supervisor image pull "+stalling.Listener.Addr().String()+"/team/tools:1", "screen")
	keyboard, err := pull.StdinPipe()
	rig.Must(t, err)
	r.Write("screen", "")
	rig.Must(t, pull.Start())
	r.Eventually("the bar is half full", func() bool { return strings.Contains(r.Read("screen"), "fetching  [============") })
	_, err = keyboard.Write([]byte{3})
	rig.Must(t, err)
	_ = pull.Wait()
	if pull.ProcessState.ExitCode() != 125 || !strings.Contains(r.Read("screen"), "interrupt") {
		t.Errorf("%v: %q", pull.ProcessState, r.Read("screen"))
	}
	wantNoImageFiles(r)
}
