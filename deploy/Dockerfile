# From the top of the repository: docker build --file deploy/Dockerfile --tag railwatch .
#
# The image holds no NVIDIA library and asks for no GPU. libnvidia-ml.so.1 must match the node's driver, so
# the container runtime mounts it into the agent. That library needs glibc, which rules out Alpine.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS build
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates python3-venv
WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY agent agent
COPY collectors collectors
COPY alerts alerts
COPY dashboards dashboards
# The bytecode is never checked against the source, so it outlasts a builder that rewrites file times.
RUN python3 -m venv /tmp/installer \
 && python3 -m venv --without-pip /opt/railwatch \
 && /tmp/installer/bin/pip --python /opt/railwatch/bin/python install --no-cache-dir --no-compile \
        --constraint requirements.lock . \
 && python3 -m compileall -q --invalidation-mode unchecked-hash /opt/railwatch/lib

FROM ${BASE}
# Debian's lldpctl is set-uid, and closed to all but the group adm. Here the socket's own mode decides.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates infiniband-diags lldpd python3 \
 && rm -r /var/lib/apt/lists/* \
 && find /usr -xdev -type f -perm /6000 -exec chmod ug-s {} + \
 && chmod 755 /usr/sbin/lldpcli \
 && useradd --uid 65532 --user-group --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin railwatch \
 && install --directory --owner 65532 --group 0 --mode 770 /var/lib/railwatch /var/lib/railwatch-cluster \
 && ln --symbolic /opt/railwatch/bin/railwatch /opt/railwatch/bin/railwatch-dcgm-exporter /usr/local/bin/
COPY --from=build /opt/railwatch /opt/railwatch

LABEL org.opencontainers.image.title="railwatch" \
      org.opencontainers.image.description="GPU, NVLink, InfiniBand and NUMA telemetry" \
      org.opencontainers.image.licenses="Apache-2.0"
# Every user then has root's state directory, so a command in the container finds the agent.
ENV XDG_STATE_HOME=/var/lib
USER 65532:65532
EXPOSE 9450 9451
ENTRYPOINT ["railwatch"]
CMD ["--help"]
