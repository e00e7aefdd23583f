# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin precedent

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3 zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 precedent \
 && install -d -o precedent -g precedent /data
COPY --from=build /src/target/release/precedent /usr/local/bin/
USER 10001
WORKDIR /data
ENV PRECEDENT_DATA=/data
ENTRYPOINT ["precedent"]
CMD ["--help"]
