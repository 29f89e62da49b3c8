FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY examples examples
COPY src src
RUN python -m venv /opt/gpuquota && /opt/gpuquota/bin/pip install --no-cache-dir -c constraints.txt .
# Only the sandbox needs py-rattler, to download a control plane. Nothing loads these two extensions of CEL.
RUN /opt/gpuquota/bin/pip uninstall --yes py-rattler pip \
    && cd /opt/gpuquota/lib/python3*/site-packages \
    && rm cel_expr_python/ext/ext_encoders.*.so cel_expr_python/ext/ext_proto.*.so

FROM python:3.13-slim
COPY --from=build /opt/gpuquota /opt/gpuquota
ENV PATH=/opt/gpuquota/bin:$PATH
# Given a runAsUser alone, a runtime looks the group up here, and falls back on root's.
RUN echo 'gpuquota:x:65532:65532::/nonexistent:/usr/sbin/nologin' >> /etc/passwd && echo 'gpuquota:x:65532:' >> /etc/group
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/opt/gpuquota/bin/gpuquota"]
CMD ["run"]
