# Every target builds with the same flags, so that the Kubernetes libraries compile once.
export CGO_ENABLED := 0

TOOLS := e2e/cluster/tools.sh
PACK := go run ./e2e/image
PACK_SOURCES := $(wildcard e2e/image/*.go release/pack/*.go)
ARCH = $(shell go env GOHOSTARCH)

# RUN picks tests by regular expression, and TOPIC the packages in e2e/ to take them from (default: all).
# CLUSTER names a cluster that stays up between runs. TIMEOUT is for each topic.
RUN ?= .
TOPIC ?=
PARALLEL ?= 6
TIMEOUT ?= 20m
IN_CLUSTER := $(CURDIR)/e2e/cluster/$(if $(CLUSTER),dev.sh enter,run.sh)
TOPICS := e2e/cluster/topics.sh
E2E = $(IN_CLUSTER) $(TOPICS) run '$(TOPIC)' '$(RUN)' $(SHORT) -test.v -test.parallel $(PARALLEL) -test.timeout $(TIMEOUT)

.PHONY: help released-programs test-upgrade test-images test-programs tools generate check-generated lint test-faults test-actors test-merges bench demo demo-here shell down
.PHONY: unit-tools test test-main-unit test-rest-unit test-unit test-unit-programs test-race test-race-pure test-race-controller test-race-programs test-main-e2e test-rest-e2e test-e2e
# Two clusters at once are too much for a small machine.
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

include release/release.mk

test-images: $(if $(wildcard main.go),image) bin/writer.tar bin/redis.tar

test-programs: test-images ## Compile the e2e tests that RUN and TOPIC pick, and start no cluster
	@$(TOPICS) build '$(TOPIC)' '$(RUN)'

bin/writer.tar: $(wildcard e2e/writer/*.go) $(PACK_SOURCES)
	go build -o bin/writer ./e2e/writer
	$(PACK) -tag test.local/writer:1 -out $@ bin/writer

bin/redis.tar: $(TOOLS) $(PACK_SOURCES)
	@$(TOOLS) cluster && mkdir -p bin
	$(PACK) -tag test.local/redis:1 -out $@ -libs .tools/redis $(addprefix .tools/redis/usr/bin/redis-,server cli)

tools: ## Install the pinned test programs into .tools/
	@$(TOOLS)

# A chart cannot read files outside its directory, so it gets copies.
CHART_FILES := $(addprefix config/,crd/bases/*.yaml default/rbac*.yaml diagnose/*-diagnose.yaml diagnose-lockdown/impersonate.yaml namespaced/rbac-volumes.yaml \
	$(foreach name,rbac-objects all-kinds workload-identity approvers network-policy,components/$(name)/$(name).yaml) examples/shards/alerts.yaml monitoring/prometheus-*.yaml)

generate: ## Generate the API's deep copies and list of remedies, the CRD and the chart's copies of manifests
	@$(TOOLS) generator
	.tools/bin/controller-gen object crd paths=./api/... output:crd:dir=config/crd/bases
	cp $(CHART_FILES) config/chart/files/
	list=$$(go run ./remediate/internal/listgen) && echo "$$list" >api/v1alpha1/zz_generated.remedies.go

check-generated: ## Fail if generated files are out of date
	@$(TOOLS) generator
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && \
	.tools/bin/controller-gen object crd paths=./api/... output:crd:dir="$$fresh/crd" output:object:dir="$$fresh" && \
	mkdir "$$fresh/chart" && cp $(CHART_FILES) "$$fresh/chart" && diff -ru config/chart/files "$$fresh/chart" && \
	diff -ru config/crd/bases "$$fresh/crd" && diff -u api/v1alpha1/zz_generated.deepcopy.go "$$fresh" && \
	go run ./remediate/internal/listgen | diff -u api/v1alpha1/zz_generated.remedies.go - || \
	{ echo "Generated files are out of date: run make generate." >&2; exit 1; }

lint: ## Run golangci-lint, which includes go vet
	@$(TOOLS) lint
	.tools/bin/golangci-lint run

# Each test is run by one of test-main-unit, test-rest-unit and test-race-pure, if the first is given RACE_LATER=1.
PACKAGES = $(patsubst $(shell go list -m)%,.%,$(shell go list -e ./... | grep -v /bin/))
# These packages' tests take too long for make test.
SLOW := ./e2e/merges %/remedy/custom %/remedy/finished %/remedy/leftover %/remedy/versions %/remedy/workload
# So do these tests of ./controller, which repeat the remedies for each stored format and for each way out of a Secret's value.
SLOW_TESTS := ^(TestReleasedFormats|TestNoCanaryGetsOut)$$
# These packages share memory between goroutines.
CONCURRENT := ./controller/% ./mover ./mover/% %/copier $(addprefix ./internal/,backup kube plans rollout)
# So do these tests of ./controller, which has plans side by side, probes and watches. Under -race, all of its tests would take too long.
CONCURRENT_TESTS := Turn|Slot|Flood|Cluster|Kubeconfig|Stale

# Packages take turns at the API server, so more of them than there are cores keep the machine busy. The lint target runs go vet.
# No result is cached, because Go does not see what the tests' subprocesses read.
GO_TEST = PATH="$(CURDIR)/.tools/bin:$$PATH" go test -vet=off -count=1 -p 4 -timeout 20m
RACE_PACKAGES = $(filter $(CONCURRENT),$(PACKAGES))

unit-tools:
	@$(TOOLS) rsync promtool cluster xfs crds release image-$(ARCH)

test: test-main-unit test-main-e2e ## Test every layer, with one cluster test of each main path, as root

test-main-unit: unit-tools
	$(GO_TEST) -skip '$(SLOW_TESTS)' $(filter-out $(SLOW) $(if $(RACE_LATER),$(CONCURRENT)),$(PACKAGES))

test-rest-unit: unit-tools ## Run the tests without a kubelet that make test leaves out
	status=0; $(GO_TEST) $(filter-out $(CONCURRENT),$(filter $(SLOW),$(PACKAGES))) || status=1; \
	$(GO_TEST) -run '$(SLOW_TESTS)' ./controller && exit $$status

test-unit: unit-tools ## Run all tests that need no kubelet, and so no root
	$(GO_TEST) ./...

test-race: test-race-pure test-race-controller ## Test the concurrent packages under the race detector, which needs a C compiler

test-race-pure: unit-tools
	CGO_ENABLED=1 $(GO_TEST) -race $(RACE_PACKAGES)

test-race-controller: unit-tools
	CGO_ENABLED=1 $(GO_TEST) -race -run '$(CONCURRENT_TESTS)' ./controller

# These compile what test-unit and test-race need, and link nothing.
test-unit-programs:
	go list -test -export $(PACKAGES) >/dev/null

test-race-programs:
	CGO_ENABLED=1 go list -race -test -export ./controller $(RACE_PACKAGES) >/dev/null

test-main-e2e:
	@$(MAKE) --no-print-directory test-e2e RUN=@main SHORT=-test.short

test-rest-e2e: ## Run the cluster tests that make test leaves out, each under one Helm, as root (TOPIC=package)
	@$(MAKE) --no-print-directory test-e2e RUN=@rest SHORT=-test.short

test-e2e: test-programs ## Run all cluster tests, under both Helms, as root (RUN=regex, TOPIC=package, CLUSTER=name to keep the cluster)
	$(E2E)

test-faults: RUN = TestCrash
test-faults: TIMEOUT = 8h
test-faults: test-programs ## Stop the controller at every API write, not just a sample
	E2E_FAULTS=all E2E_WAIT=$(or $(E2E_WAIT),6m) $(E2E)

test-actors: RUN = TestSchedules
test-actors: TOPIC = schedules
test-actors: TIMEOUT = 8h
test-actors: test-programs ## Let other actors loose on plans (E2E_SCHEDULES=number, E2E_SEED=first seed)
	E2E_SCHEDULES=$(or $(E2E_SCHEDULES),400) $(E2E)

test-merges: TIMEOUT = 8h
test-merges: unit-tools ## Compare check's verdicts with what merges do (E2E_MERGES=number, E2E_SEED=first seed)
	E2E_MERGES=$(or $(E2E_MERGES),200) $(GO_TEST) -v -parallel $(PARALLEL) -timeout $(TIMEOUT) ./e2e/merges

released-programs: $(RELEASED:%=bin/released/%/image.tar)

test-upgrade: RUN = TestUpgradeInMidMigration
test-upgrade: TOPIC = platform
test-upgrade: released-programs test-programs ## Replace each released version by this one in the middle of two migrations, as root (RELEASED=commit for one)
	status=0; for commit in $(RELEASED); do E2E_RELEASED=$(CURDIR)/bin/released/$$commit $(E2E) || status=1; done; exit $$status

# Under the usual memory limit, the API server would spend half its time collecting the garbage of a large fleet.
bench: RUN = TestBench
bench: TIMEOUT = 4h
bench: test-programs ## Measure downtime and scale beside their baselines (RUN=TestBench/Service picks one case)
	CLUSTER_GOMEMLIMIT=6GiB E2E_BENCH=1 E2E_WAIT=$(or $(E2E_WAIT),10m) $(E2E)

demo: ## Play the Harbor case on a throwaway cluster
	@echo "Building, and starting a cluster..."
	@$(MAKE) --silent test-programs TOPIC=remedies RUN=TestDemo
	@cd e2e/remedies && E2E_DEMO=1 $(IN_CLUSTER) ../../bin/e2e/remedies.test -test.run '^TestDemo$$' -test.timeout $(TIMEOUT)

demo-here: build ## Play it on the current kubeconfig's cluster, which has Flux and the controller
	@HELM_REMEDIATOR=bin/helm-remediator demo/demo.sh

shell: ## Open a shell in the cluster named CLUSTER (default: dev)
	@e2e/cluster/dev.sh enter

down: ## End the cluster named CLUSTER (default: dev)
	@e2e/cluster/dev.sh down
