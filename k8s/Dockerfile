# The sidecar, and all that the chart runs on a CPU. From the repository's root:
#   docker build -f k8s/Dockerfile -t REGISTRY/graygate:0.1.0 .
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
COPY pyproject.toml README.md LICENSE /source/
COPY migrations /source/migrations
COPY onnx_export /source/onnx_export
COPY policies /source/policies
COPY sidecar /source/sidecar
RUN python3 -m venv /opt/graygate && /opt/graygate/bin/pip install --no-cache-dir /source

FROM ${BASE}
# The base has no compiled standard library, and a read-only root could never gain one.
RUN apt-get update \
    && apt-get install -y --no-install-recommends nftables \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1555 --create-home graygate \
    && python3 -m compileall -q -x 'test|lib2to3|-packages' \
        "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/graygate /opt/graygate
ENV PATH=/opt/graygate/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER 1555:1555
WORKDIR /home/graygate
ENTRYPOINT ["graygate"]
CMD ["--help"]
