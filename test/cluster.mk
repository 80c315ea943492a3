# supervisor-kube is a module of its own, so "./..." at the top leaves it out.
KUBE := cmd/supervisor-kube
IMAGE ?= localhost/agent-supervisor:$(VERSION)
KUBERNETES := build/kubernetes/bin/kubelet
CLUSTER_PACKAGES := containernetworking-plugins=/usr/lib/cni/bridge iptables=iptables iproute2=ip openssl=openssl \
	git=git python3=/usr/bin/python3
CLUSTER = $(AS_ROOT) test/cluster/cluster with $(GO_TEST) -tags netgo,osusergo,cluster ./test/cluster

.PHONY: kube image lint-kube cluster-tools test-cluster bench-cluster

kube:
	@$(NEED) $(BUILD_PACKAGES)
	go build -C $(KUBE) $(GO_FLAGS) $(LINK) -o ../../bin/supervisor-kube .

image: kube
	@$(NEED) git=/usr/bin/git ca-certificates=/etc/ssl/certs/ca-certificates.crt
	mkdir -p dist
	deploy/agent-image bin/supervisor-kube $(IMAGE) >dist/agent-supervisor-image.tar

lint: lint-kube

lint-kube: build/golangci-lint
	@$(NEED) $(BUILD_PACKAGES)
	cd $(KUBE) && $(GO_ENV) ../../$(LINTER) run --allow-parallel-runners ./...

cluster-tools: build image $(KUBERNETES)
	@$(NEED) $(RUN_PACKAGES) $(CLUSTER_PACKAGES)

test-cluster: cluster-tools
	$(CLUSTER) -parallel 6

bench-cluster: cluster-tools
	$(CLUSTER) -run '^$$' -bench '$(BENCH)' -benchtime 1x

$(KUBERNETES):
	micromamba create -y -q -p "$(CURDIR)/build/kubernetes" -c conda-forge \
		etcd kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 kubernetes-helm
