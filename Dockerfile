# For those who build with a container engine; `make release` needs none. The tests do not build it.
ARG VERSION=devel

FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION
RUN CGO_ENABLED=0 go build -trimpath -o /helm-remediator \
    -ldflags "-s -w -X github.com/helm-remediator/helm-remediator/internal/cli.version=$VERSION" . && \
    CGO_ENABLED=0 go build -trimpath -o /helm-remediator-mover -ldflags "-s -w" ./mover

FROM debian:12-slim AS root
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates rsync
RUN install -D /usr/bin/rsync /out/usr/local/bin/rsync && install -d -m 1777 /out/tmp && \
    install -D -m 644 /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/ca-certificates.crt && \
    for library in $(ldd /usr/bin/rsync | grep -o '/[^ ]*'); do install -D "$library" "/out$library"; done
COPY --from=build /helm-remediator /helm-remediator-mover /out/usr/local/bin/

FROM scratch
ARG VERSION
LABEL org.opencontainers.image.title=helm-remediator org.opencontainers.image.version=$VERSION
COPY --from=root /out /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/helm-remediator"]
