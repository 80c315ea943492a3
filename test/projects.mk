# What the suite's own tests of host programs need.
TEST_PACKAGES += libnss-extrausers=/usr/share/doc/libnss-extrausers

# "make test-projects" builds and tests a real project of each common kind in a unit.
# It takes some minutes and a gigabyte of packages, so "make test" leaves it out.
PROJECT_PACKAGES := cargo=cargo default-jdk-headless=javac maven=mvn junit4=/usr/share/maven-repo/junit/junit \
	libmaven-compiler-plugin-java=/usr/share/doc/libmaven-compiler-plugin-java \
	libmaven-resources-plugin-java=/usr/share/doc/libmaven-resources-plugin-java libsurefire-java=/usr/share/doc/libsurefire-java \
	postgresql=/usr/lib/postgresql python3-venv=/usr/share/doc/python3-venv python3-pytest=/usr/share/doc/python3-pytest \
	python3-matplotlib=/usr/share/doc/python3-matplotlib pre-commit=pre-commit \
	bundler=bundle ruby-dev=/usr/share/doc/ruby-dev ruby-rspec=rspec libicu-dev=/usr/share/doc/libicu-dev
PROJECT_TOOLS := build/projects/node_modules/.package-lock.json
# Debian has none of these.
CONDA_PROGRAMS := uv dotnet-sdk lefthook jujutsu
PROJECT_CONDA := $(if $(shell command -v micromamba),build/projects/conda/.installed)
PROJECTS ?= .

.PHONY: test-projects
test-projects: test-tools $(PROJECT_TOOLS) $(PROJECT_CONDA)
	@$(NEED) $(PROJECT_PACKAGES)
	$(AS_ROOT) $(GO_TEST) -tags netgo,osusergo,projects -v -run '/$(PROJECTS)' ./test/projects

$(PROJECT_TOOLS): test/projects.mk
	npm install --prefix build/projects --ignore-scripts --no-audit --no-fund vite@8.3.4 playwright-core@1.64.1 pnpm@10.34.10
	touch $@

build/projects/conda/.installed: test/projects.mk
	micromamba create -y -q -p "$(CURDIR)/build/projects/conda" -c conda-forge $(CONDA_PROGRAMS)
	touch $@
