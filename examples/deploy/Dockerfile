# An image of the server. NOT RUN: no image has been built from this file.
#
# From the top of the repository, for the CPU:
#     docker build -f examples/deploy/Dockerfile -t abreast .
#     docker run -p 127.0.0.1:8000:8000 -v "$PWD/models:/models:ro" abreast /models/minilm.onnx
#
# For a GPU, build with --build-arg BUILDER=nvidia/cuda:13.0.0-devel-ubuntu24.04, and run with --gpus all.
# Only the driver is needed at run time, so the final image holds no CUDA toolkit.
ARG BUILDER=ubuntu:24.04
FROM ${BUILDER} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends \
    build-essential cmake libjansson-dev libmicrohttpd-dev
COPY . /source
RUN cmake -S /source -B /build && cmake --build /build --parallel "$(nproc)" --target abreast_command

FROM ubuntu:24.04
RUN apt-get update && apt-get install --yes --no-install-recommends libjansson4 libmicrohttpd12t64 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /build/bin/abreast /build/bin/abreast-serve /usr/local/bin/
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65534
EXPOSE 8000
# With no shell in between, the server gets SIGTERM, and drains.
ENTRYPOINT ["abreast", "serve", "--host", "0.0.0.0"]
