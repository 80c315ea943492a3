package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Pull stores an image from a registry. If that asks for a login, it is the one
// that "docker login" has left for the user.
func (dir Store) Pull(ctx context.Context, ref string, progress *Progress) (Record, error) {
	named, err := parseRef(ref)
	if err != nil {
		return Record{}, err
	}
	ref = reference.FamiliarString(named)
	resolver := newResolver(ctx, reference.Domain(named))
	_, desc, err := resolver.Resolve(ctx, named.String())
	if err != nil {
		return Record{}, explain(err, reference.Domain(named))
	}
	fetcher, err := resolver.Fetcher(ctx, named.String())
	if err != nil {
		return Record{}, err
	}
	in, err := newIntake(dir, progress)
	if err != nil {
		return Record{}, err
	}
	defer in.close()
	in.fetch = func(ctx context.Context, desc ocispec.Descriptor) error {
		// Only the registry is asked, wherever a manifest may point.
		desc.URLs = nil
		err := remotes.Fetch(ctx, in.blobs, countLayers(fetcher, in.progress), desc)
		if errdefs.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	if err := in.add(ctx, ref, desc); err != nil {
		return Record{}, err
	}
	return in.records[0], in.commit()
}

func newResolver(ctx context.Context, registry string) remotes.Resolver {
	client := &http.Client{Transport: docker.DefaultHTTPTransport(nil)}
	if docker.IsLocalhost(registry) {
		client.Transport = docker.NewHTTPFallback(client.Transport)
	}
	authorizer := docker.NewDockerAuthorizer(docker.WithAuthClient(client), docker.WithAuthCreds(func(host string) (string, string, error) {
		// A redirect may lead to a host that asks for a login too.
		if own, _ := docker.DefaultHost(registry); host != own {
			return "", "", nil
		}
		config, err := dockerConfigPath()
		if err != nil {
			return "", "", err
		}
		found, err := findLogin(ctx, config, registry)
		return found.Username, found.Secret, err
	}))
	return docker.NewResolver(docker.ResolverOptions{
		Hosts: docker.ConfigureDefaultRegistries(docker.WithClient(client), docker.WithAuthorizer(authorizer)),
	})
}

func explain(err error, registry string) error {
	status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	switch {
	case errors.Is(err, docker.ErrInvalidAuthorization), status.StatusCode == http.StatusUnauthorized, status.StatusCode == http.StatusForbidden:
		return fmt.Errorf("the registry denied access; check the name, or log in with \"docker login %s\"", registry)
	case errdefs.IsNotFound(err):
		return errors.New("the registry has no such image; check the name and the tag")
	}
	return err
}

func countLayers(fetcher remotes.Fetcher, progress *Progress) remotes.FetcherFunc {
	return func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		blob, err := fetcher.Fetch(ctx, desc)
		if err != nil {
			return nil, err
		}
		// One byte too many fails the size check, without filling the disk.
		reader := io.LimitReader(blob, desc.Size+1)
		if images.IsLayerType(desc.MediaType) {
			reader = io.TeeReader(reader, counter{&progress.Fetched})
		}
		return struct {
			io.Reader
			io.Closer
		}{reader, blob}, nil
	}
}
