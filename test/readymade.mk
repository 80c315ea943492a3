# The clients that the ready-made credentials are for.
TEST_PACKAGES += gh=/usr/bin/gh python3-pip=/usr/bin/pip3
NODE_CLIENTS := build/clients/node_modules/.package-lock.json

# Where micromamba is at hand, the tests also run a current gh, and glab and uv, which Debian lacks.
test-tools: $(NODE_CLIENTS) $(if $(shell command -v micromamba),build/conda-clients/bin/glab)

$(NODE_CLIENTS): test/readymade.mk
	@$(NEED) nodejs=node npm=npm
	npm install --prefix build/clients --ignore-scripts --no-audit --no-fund pnpm@10.34.10 yarn@1.22.22 berry@npm:@yarnpkg/cli-dist@4.19.0
	touch $@

build/conda-clients/bin/glab:
	micromamba create -y -q -p "$(CURDIR)/build/conda-clients" -c conda-forge gh glab uv
