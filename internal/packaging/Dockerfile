# From the top of the repository: docker build -f internal/packaging/Dockerfile -t unwindd .

FROM golang:1.26.8 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags='-s -w' -o bin/unwindd ./cmd/unwindd && mkdir bin/empty

FROM scratch
COPY --from=build /src/bin/unwindd /usr/local/bin/unwindd
# For buckets and debuginfod servers.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build --chown=65532:65532 /src/bin/empty /data
COPY --from=build --chown=65532:65532 /src/bin/empty /tmp
USER 65532:65532
# A published port cannot reach the container's loopback. So the server listens on
# every interface, and starts only with --token-file or --allow-anonymous.
ENV UNWINDD_LISTEN=:7420 UNWINDD_DATA=/data
VOLUME /data
EXPOSE 7420
ENTRYPOINT ["/usr/local/bin/unwindd"]
CMD ["serve"]
