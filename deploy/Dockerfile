# From the repository's root: docker build -f deploy/Dockerfile -t agenthub .

# Both stages are the same Debian release, since the binary links to its glibc.
FROM docker.io/library/rust:1.95-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --package agenthub \
    && install -D --strip target/release/agenthub /out/agenthub \
    && install -d -m 0700 /out/lib/agenthub

# glibc, libgcc, CA certificates and time zones; no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
LABEL org.opencontainers.image.title="AgentHub" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/agenthub /usr/local/bin/agenthub
COPY --from=build --chown=65532:65532 /out/lib/ /var/lib/
COPY LICENSE /usr/share/doc/agenthub/LICENSE
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
EXPOSE 7420
ENTRYPOINT ["/usr/local/bin/agenthub"]
CMD ["serve", "--listen", "0.0.0.0:7420", "--data", "/var/lib/agenthub"]
