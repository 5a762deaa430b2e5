ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${BUILD_IMAGE} AS build
# Flags for `cargo build`, and the folder in which they make it put the binary.
ARG BUILD_FLAGS=--release
ARG BUILD_OUTPUT=target/release
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --locked --bin muster ${BUILD_FLAGS} \
    && install -s "${BUILD_OUTPUT}/muster" /muster

FROM ${BASE_IMAGE}
COPY --from=build /muster /usr/local/bin/muster
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["run"]
