FROM python:3.15-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/nextmarker \
 && /opt/nextmarker/bin/pip install --no-cache-dir --constraint constraints.txt '.[all]'

FROM python:3.15-slim
RUN useradd --uid 10001 --create-home nextmarker && install -d -o nextmarker /data
COPY --from=build /opt/nextmarker /opt/nextmarker
ENV PATH=/opt/nextmarker/bin:$PATH NEXTMARKER_HOST=0.0.0.0 NEXTMARKER_PORT=8000
USER 10001
# The default store and SQLite file are relative paths, so both land here.
WORKDIR /data
VOLUME /data
EXPOSE 8000
# Not urllib, which would send this to any proxy named in the environment.
HEALTHCHECK --interval=10s --timeout=8s --start-period=30s CMD ["python", "-c", \
    "import http.client, os, sys; \
    service = http.client.HTTPConnection('127.0.0.1', int(os.environ['NEXTMARKER_PORT'])); \
    service.request('GET', '/readyz'); \
    sys.exit(service.getresponse().status != 200)"]
CMD ["nextmarker", "serve"]
