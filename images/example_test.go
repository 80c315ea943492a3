package images_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"log"
	"os"

	"agent-supervisor/images"
)

func Example() {
	dir, err := os.MkdirTemp("", "state")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	store := images.Store(dir) // or images.DefaultStore(), for the images of the supervisor command

	if _, err := store.Import(context.Background(), images.Archive{Reader: savedImage(), Name: "hello"}, nil); err != nil {
		fmt.Println(err)
		return
	}
	image, err := store.Open("hello")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer image.Close()
	greeting, _ := os.ReadFile(image.Rootfs + "/greeting")
	fmt.Println(image.Ref, image.Cmd, string(greeting))
	// Output: hello:latest [cat /greeting] good morning
}

// savedImage stands in for the output of "docker save".
func savedImage() *bytes.Buffer {
	layer := tarOf(map[string]string{"greeting": "good morning"})
	return tarOf(map[string]string{
		"manifest.json": `[{"Config": "config.json", "Layers": ["layer.tar"]}]`,
		"config.json":   fmt.Sprintf(`{"config": {"Cmd": ["cat", "/greeting"]}, "rootfs": {"diff_ids": ["sha256:%x"]}}`, sha256.Sum256(layer.Bytes())),
		"layer.tar":     layer.String(),
	})
}

func tarOf(files map[string]string) *bytes.Buffer {
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for name, content := range files {
		_ = w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))})
		_, _ = w.Write([]byte(content))
	}
	_ = w.Close()
	return &packed
}
