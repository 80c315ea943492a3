VERSION ?= 0.1.0
# The tags keep glibc's name services, which cannot be linked statically, out of the binary.
GO_FLAGS := -trimpath -tags netgo,osusergo
LINK := -ldflags '-s -w -X main.version=$(VERSION) -linkmode external -extldflags -static'

# Each package is given as NAME=PROOF: a program on PATH, or a file.
BUILD_PACKAGES := gcc=gcc libc6-dev=/usr/include/stdio.h pkg-config=pkg-config libseccomp-dev=/usr/include/seccomp.h
RUN_PACKAGES := containerd=containerd runc=runc
TEST_PACKAGES := git=git python3=/usr/bin/python3 curl=curl jq=jq xxd=xxd tmux=tmux vim-tiny=vim.tiny sudo=sudo \
	strace=strace openssh-client=ssh-keygen nodejs=node npm=npm busybox-static=/usr/share/doc/busybox-static \
	docker-registry=docker-registry chromium=chromium apparmor=apparmor_parser man-db=man ripgrep=rg socat=socat
NEED := tools/need-packages

AGENTS := build/tools/node_modules/.package-lock.json
CONTAINERD2 := build/containerd2/containerd
LINTER := build/golangci-lint

.PHONY: build demo test test-tools under-test lint bench stress generate clean

build:
	@$(NEED) $(BUILD_PACKAGES)
	go build $(GO_FLAGS) $(LINK) -o bin/supervisor ./cmd/supervisor

demo:
	@$(NEED) $(BUILD_PACKAGES) $(RUN_PACKAGES)
	@$(MAKE) --no-print-directory build
	@examples/demo/run bin/supervisor

test: test-tools
	RACE=1 go test $(GO_FLAGS) -race -count=1 -timeout 40m ./...

test-tools:
	@$(NEED) $(BUILD_PACKAGES) $(RUN_PACKAGES) $(TEST_PACKAGES)
	@$(MAKE) --no-print-directory $(AGENTS)

# The end-to-end tests get their binary from this target.
under-test:
	go build $(GO_FLAGS) $(if $(RACE),-race) $(LINK) -o $(DEST) ./cmd/supervisor

lint: $(LINTER)
	@$(NEED) $(BUILD_PACKAGES)
	$(LINTER) run ./...
	go vet $(GO_FLAGS) ./...

# The compiled witness is committed, so that building needs no clang.
generate:
	@$(NEED) clang=clang llvm=llvm-strip libbpf-dev=/usr/include/bpf/bpf_helpers.h
	cd internal/sandbox/witness && clang -O2 -g -Wall -Werror -target bpfel -mcpu=v3 -fdebug-prefix-map=$$PWD=. \
		-I/usr/include/$$(gcc -dumpmachine) -c witness.c -o witness.bpf && llvm-strip -g witness.bpf

clean:
	rm -rf bin build dist

$(AGENTS): tools/package.json tools/package-lock.json
	mkdir -p build/tools && cp $^ build/tools && cd build/tools && npm ci --ignore-scripts --no-audit --no-fund

$(LINTER): tools/go.mod
	go build -C tools -trimpath -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

include packaging/packaging.mk
