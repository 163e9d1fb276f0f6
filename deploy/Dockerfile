# Wraps the portable binary, which needs only the C library and zlib. From the repository's root:
#
#   cmake --install build/portable --prefix build/image
#   docker build -f deploy/Dockerfile -t darter build/image
FROM debian:12-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 10001 darter && install -d -o darter -m 700 /var/lib/darter
COPY bin/darter /usr/local/bin/
COPY share/doc/darter /usr/local/share/doc/darter

# NVIDIA's container toolkit adds the driver. Without "video" it leaves out NVDEC.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER darter
WORKDIR /var/lib/darter
VOLUME /var/lib/darter
EXPOSE 8000
ENTRYPOINT ["darter"]
CMD ["serve", "--config", "/etc/darter/pipeline.yaml", "--token-file", "/etc/darter/tokens", \
     "--state", "/var/lib/darter", "--listen", "0.0.0.0:8000"]
