# From the repository's root: docker build -f controller/Dockerfile -t protodns .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
# The providers' libraries to include: all, google or etcd. Empty for none.
ARG EXTRAS=all
WORKDIR /src
COPY README.md pyproject.toml requirements.lock ./
COPY protodns protodns
# Everything, uv included, comes at the lock file's versions and hashes.
RUN sed -n '/^uv==/,/[^\\]$/p' requirements.lock > uv.txt \
 && python -m pip install --quiet --no-compile --require-hashes --target tools -r uv.txt
RUN python -m venv --without-pip /opt/protodns \
 && tools/bin/uv pip install --quiet --python /opt/protodns --link-mode copy \
      --constraints requirements.lock --build-constraints requirements.lock ".[${EXTRAS}]"
# A read-only root cannot cache bytecode. The generated Kubernetes API classes are never imported.
RUN python -m compileall -q -j 0 -x '/kubernetes/(aio|client/api|client/models)/' /opt/protodns/lib

FROM ${BASE} AS runtime
COPY --from=build /opt/protodns /opt/protodns
# For manifests that name the program by its path.
RUN ln -s /opt/protodns/bin/dns-controller /dns-controller \
 && mkdir /ko-app && ln -s /opt/protodns/bin/external-dns /ko-app/external-dns
ENV PATH=/opt/protodns/bin:$PATH
# A number, so that kubelet can confirm runAsNonRoot.
USER 65532:65532

# With --target external-dns: the image that takes external-dns's place.
FROM runtime AS external-dns
# The release to answer as, such as 0.14. Empty: it is inferred at each start.
ARG REPLACES=
ENV PROTODNS_REPLACES=${REPLACES}
ENTRYPOINT ["external-dns"]

FROM runtime
# kops passes only arguments. The Helm chart sets the command to `protodns`.
ENTRYPOINT ["dns-controller"]
