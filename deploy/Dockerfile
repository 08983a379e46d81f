# From the repository's root: docker build -f deploy/Dockerfile --target worker -t brake1-worker .

FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --package brake1 && cp target/release/brake1 /brake1

FROM node:26-trixie-slim AS claude
# The version that tests/run tests.
ARG CLAUDE_VERSION=2.1.361
WORKDIR /claude
# install.cjs puts the native program in place, which needs no Node.
RUN npm install --prefix . --no-audit --no-fund --ignore-scripts "@anthropic-ai/claude-code@$CLAUDE_VERSION" \
    && node node_modules/@anthropic-ai/claude-code/install.cjs \
    && cp node_modules/@anthropic-ai/claude-code/bin/claude.exe claude

FROM debian:trixie-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 brake1 \
    && useradd --uid 10001 --gid 10001 --create-home --home-dir /var/lib/brake1 brake1
COPY --from=build /brake1 /usr/local/bin/brake1
ENV BRAKE1_CONFIG=/etc/brake1/config.toml HOME=/var/lib/brake1 LANG=C.UTF-8
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/brake1
# tini reaps what git and evaluators leave behind, and passes SIGTERM to brake1 alone.
ENTRYPOINT ["tini", "--", "brake1"]

FROM base AS scheduler
EXPOSE 8080 9464
CMD ["scheduler"]

FROM base AS worker
COPY --from=claude /claude/claude /usr/local/bin/claude
# Fails the build if the program cannot run here.
RUN HOME=/tmp claude --version
EXPOSE 9465
CMD ["worker"]
