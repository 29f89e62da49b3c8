FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY examples examples
COPY src src
RUN python -m venv /opt/gpuquota && /opt/gpuquota/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/gpuquota /opt/gpuquota
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["/opt/gpuquota/bin/gpuquota"]
CMD ["run"]
