# The targets that build programs, images and releases. The Makefile includes this file.

.PHONY: build cross image release publish bin/release-image test-release test-release-programs

build: ## Build bin/helm-remediator
	go build -o bin/helm-remediator .

cross: ## Check that the program builds for macOS, Windows and arm64
	GOOS=darwin GOARCH=arm64 go build -o /dev/null .
	GOOS=windows GOARCH=amd64 go build -o /dev/null .
	GOOS=linux GOARCH=arm64 go build -o /dev/null . ./mover

image: build ## Write bin/image.tar, tagged helm-remediator:dev
	@$(TOOLS) image-$(ARCH)
	go build -o bin/helm-remediator-mover ./mover
	$(PACK) -tag helm-remediator:dev -out bin/image.tar -base .tools/image-$(ARCH) bin/helm-remediator bin/helm-remediator-mover

# The script reads its variables from the environment, so that no shell takes a part of them for a command.
release: bin/release-image ## Write a release into dist/ (VERSION=1.2.3 REGISTRY=host/path, PLATFORMS=os/arch,... for fewer)
	@release/release.sh build

publish: bin/release-image ## Push the image and the chart in dist/ (the same VERSION and REGISTRY)
	@release/release.sh publish

bin/release-image:
	@go build -o $@ ./release/image

test-release test-release-programs: export override VERSION = 0.0.1-test
test-release test-release-programs: export override REGISTRY = 127.0.0.1:5000/team
test-release test-release-programs: export override DIST = bin/dist
test-release-programs: export PLATFORMS ?= linux/$(ARCH)
test-release-programs: bin/release-image bin/writer.tar bin/redis.tar
	release/release.sh build
	go test -tags e2e -c -ldflags='-s -w' -o bin/e2e/ ./e2e/release

test-release: test-release-programs ## Publish a release to a registry on loopback, install from there and play the Harbor case, as root
	e2e/cluster/run.sh bin/e2e/release.test -test.v -test.timeout $(TIMEOUT)

# The released commits, from this repository's history: those that wrote format 1 and format 2.
RELEASED ?= 9abf666 198298c

# In 9abf666 and 198298c the mover is a subcommand, and not yet a program.
bin/released/%/image.tar:
	@$(TOOLS) image-$(ARCH) && mkdir -p $(@D)
	git archive --output=$(@D)/source.tar $* && tar -x -C $(@D) -f $(@D)/source.tar
	go -C $(@D) build -buildvcs=false -o helm-remediator .
	test ! -d $(@D)/mover || go -C $(@D) build -buildvcs=false -o helm-remediator-mover ./mover
	$(PACK) -tag helm-remediator:dev -out $@ -base .tools/image-$(ARCH) $(@D)/helm-remediator*
