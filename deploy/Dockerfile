# mlprobe with a Python of its own, all under /mlprobe. Copied to the same path in any image that has
# glibc and bash, it runs there unchanged. From the root of a clone:
#
#     docker build -f deploy/Dockerfile -t mlprobe .

FROM mambaorg/micromamba AS build
USER root
RUN micromamba create --yes --prefix /mlprobe --channel conda-forge python=3.13 pip
COPY pyproject.toml README.md /source/
COPY launcher /source/launcher
COPY mlprobe /source/mlprobe
RUN /mlprobe/bin/python -m pip install --no-cache-dir /source \
 && rm -rf /mlprobe/include /mlprobe/share/man /mlprobe/share/terminfo /mlprobe/conda-meta

FROM debian:bookworm-slim
COPY --from=build /mlprobe /mlprobe
ENV PATH=/mlprobe/bin:/usr/bin:/bin
USER 1000
# A debug container stays up, so that its report can be copied out.
CMD ["sleep", "infinity"]
