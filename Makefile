VERSION ?= 0.3.0
# Every step has the same flags, so that they share Go's cache.
# The tags keep glibc's name services, which cannot be linked statically, out of the binary.
GO_FLAGS := -trimpath -tags netgo,osusergo
GO_ENV := GOFLAGS='-trimpath -tags=netgo,osusergo'
LINK := -ldflags '-s -w -X main.version=$(VERSION) -linkmode external -extldflags -static'

# Each package is given as NAME=PROOF: a program on PATH, or a file.
BUILD_PACKAGES := gcc=gcc libc6-dev=/usr/include/stdio.h pkg-config=pkg-config libseccomp-dev=/usr/include/seccomp.h
RUN_PACKAGES := containerd=containerd runc=runc
QUICK_PACKAGES := git=git openssh-client=ssh-keygen apparmor=/sbin/apparmor_parser rpm=rpmbuild
TEST_PACKAGES := $(QUICK_PACKAGES) python3=/usr/bin/python3 curl=curl jq=jq xxd=xxd tmux=tmux vim-tiny=vim.tiny sudo=sudo \
	strace=strace nodejs=node npm=npm busybox-static=/usr/share/doc/busybox-static \
	docker-registry=docker-registry chromium=chromium man-db=man ripgrep=rg socat=socat stress-ng=stress-ng openssl=openssl
NEED := tools/need-packages

AGENTS := build/tools/node_modules/.package-lock.json
CONTAINERD2 := build/containerd2/containerd
# Where micromamba is at hand, containerd 2 is joined by a current runc, and by a Node whose fetch takes a proxy.
RUNC := $(if $(shell command -v micromamba),build/conda/bin/runc)
LINTER := build/golangci-lint
SRT := build/srt/node_modules/.bin/srt
TSC := build/bench/node_modules/.bin/tsc
# The second round of end-to-end tests has containerd 2, a current runc and Node, and the race
# detector. It repeats the files that depend on the runtime, or that keep most goroutines busy.
AGAIN_FILES := life pool isolation image resolver staged broker mounts_watch live_change
AGAIN = $(shell cd test/e2e && grep -ho '^func Test\w*' $(AGAIN_FILES:%=%_test.go) | cut -c6- | paste -sd'|')
BENCH ?= .
FUZZ ?= .
FUZZTIME ?= 20s
SEED ?= $(shell date +%s)

# The tests need root, to be root, a user of sudo and an ordinary user in turn.
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo) env -u SUDO_UID "PATH=$$PATH" "GOMODCACHE=$$(go env GOMODCACHE)"
GO_TEST := env $(GO_ENV) go test -count=1 -timeout 60m
# A third of its time is linking, which collects less garbage this way. Some tests mostly wait.
QUICK_TEST := GOGC=400 GOFLAGS='-trimpath -tags=netgo,osusergo,quick' go test -count=1 -vet=off -p 4

.PHONY: build program demo test test-quick test-tools under-test lint api api-check bench fuzz stress clean

build: program kube

program:
	@$(NEED) $(BUILD_PACKAGES)
	go build $(GO_FLAGS) $(LINK) -o bin/supervisor ./cmd/supervisor

demo:
	@$(NEED) $(BUILD_PACKAGES) $(RUN_PACKAGES) git=git
	@$(MAKE) --no-print-directory program
	@examples/demo/run bin/supervisor

# Files of tests that need root, a daemon or a download are marked "!quick", unless they lie in test/.
test-quick:
	@$(NEED) $(BUILD_PACKAGES) $(QUICK_PACKAGES)
	$(QUICK_TEST) $$(go list ./... | grep -v ^agent-supervisor/test/)
	cd $(KUBE) && $(QUICK_TEST) ./...

test: test-tools $(CONTAINERD2) $(RUNC)
	$(AS_ROOT) RACE=1 $(GO_TEST) -race $$(go list ./... | grep -v -e /test/e2e -e /test/bench)
	go test -C $(KUBE) $(GO_FLAGS) -count=1 ./...
	$(GO_TEST) -tags purego ./supervisor/redact
	$(AS_ROOT) $(GO_TEST) -parallel 4 ./test/e2e
	PATH="$(CURDIR)/build/conda/bin:$$PATH"; $(AS_ROOT) RACE=1 PROGRAMS="$(dir $(CONTAINERD2))* $(RUNC)" $(GO_TEST) -race -run '$(AGAIN)' ./test/e2e

bench: test-tools $(SRT) $(TSC)
	@$(NEED) bubblewrap=bwrap
	$(AS_ROOT) $(GO_TEST) -p 1 -run '^$$' -bench '$(BENCH)' ./...

fuzz: test-tools
	$(GO_ENV) tools/fuzz '$(FUZZTIME)' '$(FUZZ)'

stress: test-tools
	$(AS_ROOT) $(GO_TEST) -timeout 4h -v ./test/stress -large -kills 200 -runs 1000 -races 10000 -undo-seeds 1000 -seed $(SEED)
	$(AS_ROOT) $(GO_TEST) ./test/e2e -run RandomFileCalls -call-seeds 1000

test-tools:
	@$(NEED) $(BUILD_PACKAGES) $(RUN_PACKAGES) $(TEST_PACKAGES)
	go mod download
	@$(MAKE) --no-print-directory $(AGENTS)

# The end-to-end tests get their binary from this target, and with it any PROGRAMS to find first.
under-test:
	go build $(GO_FLAGS) $(if $(RACE),-race) $(LINK) -o $(DEST) ./cmd/supervisor
	$(if $(PROGRAMS),cp $(PROGRAMS) $(dir $(DEST)))

lint: $(LINTER)
	@$(NEED) $(BUILD_PACKAGES)
	$(GO_ENV) $(LINTER) run ./...
	go vet $(GO_FLAGS) ./...

api-check:
	@$(NEED) $(BUILD_PACKAGES)
	$(GO_ENV) go test -count=1 ./api

api:
	@$(NEED) $(BUILD_PACKAGES)
	$(GO_ENV) go test -count=1 ./api -update

clean:
	rm -rf bin build dist

$(AGENTS): tools/package.json tools/package-lock.json
	mkdir -p build/tools && cp $^ build/tools && cd build/tools && npm ci --ignore-scripts --no-audit --no-fund

$(TSC):
	npm install --prefix build/bench --ignore-scripts --no-audit --no-fund typescript@5.9.3 eslint@9.39.1 @types/node@22.18.0

$(SRT):
	npm install --prefix build/srt --ignore-scripts --no-audit --no-fund @anthropic-ai/sandbox-runtime@0.0.84

$(CONTAINERD2): tools/containerd/go.mod
	CGO_ENABLED=0 go build -C tools/containerd -trimpath -tags no_btrfs,no_devmapper,no_zfs -o ../../$(dir $@) tool

build/conda/bin/runc:
	micromamba create -y -q -p "$(CURDIR)/build/conda" -c conda-forge runc=1.4 nodejs=26

$(LINTER): tools/go.mod
	go build -C tools -trimpath -o ../$@ github.com/golangci/golangci-lint/v2/cmd/golangci-lint

include packaging/packaging.mk $(wildcard test/*.mk)
