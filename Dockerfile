# An image to use in place of tensorflow/serving. docs/serving.md describes it.

FROM rust:1.95-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --release --locked --package tensorkiln-cli

FROM debian:bookworm-slim
# Object stores are reached over HTTPS.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home tensorkiln \
    && install --directory --owner tensorkiln /models
COPY --from=build /source/target/release/tensorkiln /usr/bin/
COPY --chmod=755 docker/ /usr/bin/
COPY LICENSE /usr/share/doc/tensorkiln/

ENV MODEL_BASE_PATH=/models MODEL_NAME=model
EXPOSE 8500 8501
# A number, so that Kubernetes can tell that it is not root.
USER 1000
ENTRYPOINT ["/usr/bin/tf_serving_entrypoint.sh"]
