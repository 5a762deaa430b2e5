FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin muster \
    && install -s target/release/muster /muster

FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=build /muster /usr/local/bin/muster
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/muster"]
CMD ["run"]
