# An image for Docker, Podman and Apptainer, made from environment.yml; see docs/install.md. It is untested.
FROM condaforge/miniforge3 AS build
ARG QUAVER_CMAKE_ARGS=
COPY . /source
RUN QUAVER_BUILD_DIR=/opt/build /source/tools/conda install /opt/quaver

# The executable finds its libraries in the environment, which must keep its path. The host brings NVIDIA's driver.
FROM debian:12-slim
COPY --from=build /opt/build/conda-environment /opt/build/conda-environment
COPY --from=build /opt/quaver /opt/quaver
ENV PATH=/opt/quaver/bin:/opt/build/conda-environment/bin:$PATH
ENTRYPOINT ["quaver"]
