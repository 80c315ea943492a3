TAGS := netgo,osusergo
BUILD := go build -tags $(TAGS) -ldflags '-s -w -linkmode external -extldflags -static'

.PHONY: build under-test
build:
	$(BUILD) -o bin/supervisor ./cmd/supervisor

under-test: build
	cp bin/supervisor $(DEST)
