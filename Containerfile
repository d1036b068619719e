# The service. See docs/service.md#deployment.
ARG BASE=docker.io/library/python:3.11-slim-bookworm
# kubectl works with clusters that are one minor version older or newer.
ARG KUBECTL=registry.k8s.io/kubectl:v1.34.3

FROM ${KUBECTL} AS kubectl

FROM ${BASE} AS build
WORKDIR /source
COPY . .
RUN python3 -m venv /opt/gpu-runbooks \
    && /opt/gpu-runbooks/bin/pip install --no-cache-dir --constraint constraints.txt '.[postgresql]'

FROM ${BASE}
# ssh needs a user with a name and a home.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ipmitool openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/lib/gpu-runbooks gpu-runbooks
COPY --from=kubectl /bin/kubectl /usr/local/bin/kubectl
COPY --from=build /opt/gpu-runbooks /opt/gpu-runbooks
ENV PATH=/opt/gpu-runbooks/bin:$PATH
# The same for `exec --user root`, and where the settings are mounted read-only.
ENV GPU_RUNBOOKS_STATE_DIR=/var/lib/gpu-runbooks/.local/state/gpu-runbooks
USER 10001:10001
WORKDIR /var/lib/gpu-runbooks
VOLUME /var/lib/gpu-runbooks
EXPOSE 9480
# tini reaps what playbooks leave behind, and passes SIGTERM to the service alone.
ENTRYPOINT ["tini", "--", "gpu-runbooks", "--config", "/etc/gpu-runbooks/config.yml"]
CMD ["serve", "--host", "0.0.0.0"]
