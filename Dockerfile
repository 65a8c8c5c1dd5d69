# Any Debian-based image will do, if its python3 is the version in .python-version.
ARG BASE=python:3.14-slim
FROM ${BASE}

RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates git \
 && rm -rf /var/lib/apt/lists/* \
 && git config --system safe.directory /capsule

# PyTorch's wheels carry CUDA, so the host supplies only its driver. uv is removed after use.
WORKDIR /opt/histodap
COPY .python-version requirements-build.txt requirements.txt ./
RUN python3 -m venv /opt/uv \
 && /opt/uv/bin/pip install --no-cache-dir --quiet --require-hashes -r requirements-build.txt \
 && /opt/uv/bin/uv venv --quiet --no-python-downloads --python "$(cat .python-version)" /opt/venv \
 && /opt/uv/bin/uv pip install --quiet --no-cache --compile-bytecode --python /opt/venv \
    --require-hashes --build-constraints requirements-build.txt -r requirements.txt

COPY pyproject.toml README.md LICENSE ./
COPY stages stages
RUN /opt/uv/bin/uv pip install --quiet --no-cache --compile-bytecode --python /opt/venv \
    --build-constraints requirements-build.txt --no-deps . \
 && rm -r /opt/uv \
 && NUMBA_CACHE_DIR=/opt/numba /opt/venv/bin/python -m histodap.pipeline.warm_up \
 && chmod -R a+rX /opt/numba
ENV PATH=/opt/venv/bin:${PATH}

# The user may have no name and no home, and the image may be read-only.
COPY container-start /usr/local/bin/histodap-start
ENV USER=histodap \
    HOME=/tmp \
    DVC_NO_ANALYTICS=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /capsule
ENTRYPOINT ["histodap-start"]
CMD ["run"]
