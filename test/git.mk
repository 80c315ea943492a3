TEST_PACKAGES += git-lfs=git-lfs pre-commit=/usr/bin/pre-commit

# Where micromamba is at hand, the git tests also run on a current git.
test-tools: $(if $(shell command -v micromamba),build/conda-git/bin/git)

build/conda-git/bin/git:
	micromamba create -y -q -p "$(CURDIR)/build/conda-git" -c conda-forge git git-lfs
