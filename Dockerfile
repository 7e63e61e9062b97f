# The contents of `make image`, for those who have a container engine. The tests do not build it.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -o /helm-remediator .

FROM debian:12-slim AS root
RUN apt-get update && apt-get install --yes --no-install-recommends rsync
RUN install -D /usr/bin/rsync /out/usr/local/bin/rsync && install -d -m 1777 /out/tmp && \
    for library in $(ldd /usr/bin/rsync | grep -o '/[^ ]*'); do install -D "$library" "/out$library"; done
COPY --from=build /helm-remediator /out/usr/local/bin/

FROM scratch
COPY --from=root /out /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/helm-remediator"]
