# The server and sparsectl. docs/operations.md says how to run it.
# A build image without nvcc gives a CPU-only server.
ARG BUILD_IMAGE=docker.io/nvidia/cuda:13.0.1-devel-ubuntu24.04
ARG RUN_IMAGE=docker.io/nvidia/cuda:13.0.1-base-ubuntu24.04

FROM ${BUILD_IMAGE} AS toolchain
WORKDIR /source
COPY scripts/install-deps scripts/
RUN scripts/install-deps build

FROM toolchain AS build
COPY . .
# How many files compile at once; by default, one for each core.
ARG JOBS
# Which cards to build for, such as 90a-real; by default, all.
ARG CUDAARCHS
RUN --mount=type=cache,target=/root/.cache/ccache \
    cmake --preset release -DSPARSED_TESTS=OFF && \
    cmake --build build --parallel "${JOBS:-$(nproc)}" --target sparsed sparsectl
# CMake would pass over an nvcc that does not work.
RUN if command -v nvcc; then grep -q libcusparse build/bin/sparsed; fi
RUN scripts/stage-image /staged build/bin/sparsed build/bin/sparsectl

FROM ${RUN_IMAGE}
COPY --from=build /staged/packages /usr/local/share/doc/sparsed/
RUN apt-get update -qq && \
    DEBIAN_FRONTEND=noninteractive xargs -a /usr/local/share/doc/sparsed/packages \
      apt-get install -y -qq --no-install-recommends ca-certificates && \
    rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb && \
    groupadd --gid 10001 sparsed && \
    useradd --uid 10001 --gid 10001 --home-dir /var/lib/sparsed --shell /usr/sbin/nologin sparsed && \
    install -d -o sparsed -g sparsed /run/sparsed /var/lib/sparsed
COPY --from=build /staged/local /usr/local
COPY LICENSE /usr/local/share/doc/sparsed/
RUN ldconfig && sparsed --version && sparsectl --version

LABEL org.opencontainers.image.title=sparsed \
      org.opencontainers.image.description="gRPC server for sparse linear algebra on a GPU" \
      org.opencontainers.image.licenses=Apache-2.0
# These addresses are not loopback, so the server wants TLS and tokens, or else --insecure.
# CUDA keeps there what it compiles for a card that the build has no code for.
ENV SPARSED_LISTEN=0.0.0.0:7770,unix:/run/sparsed/sparsed.sock \
    SPARSED_METRICS_LISTEN=0.0.0.0:7771 \
    SPARSED_SHARED_SOCKET=/run/sparsed/regions.sock \
    SPARSED_DATA_DIR=/var/lib/sparsed/data \
    SPARSED_SERVER=unix:/run/sparsed/sparsed.sock \
    CUDA_CACHE_PATH=/var/lib/sparsed/cuda-cache
# Nothing else is written, so the root file system can be read-only.
VOLUME ["/run/sparsed", "/var/lib/sparsed"]
USER 10001:10001
EXPOSE 7770 7771
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["sparsectl", "health"]
ENTRYPOINT ["sparsed"]
