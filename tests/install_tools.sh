#!/usr/bin/env bash
# Installs the outside tools that this machine lacks, side by side, into the given folder. Fails if any fails.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$1
mkdir -p "$tools"

lacks() { for name; do command -v "$name" >/dev/null || return 0; done; return 1; }
# One at a time, since they share a cache.
conda() { flock "$tools/conda.lock" micromamba create --yes --quiet --channel conda-forge --prefix "$tools/$1" "${@:2}"; }

prometheus() {
    lacks promtool || return 0
    # Unpacked, since installing the package would start a server.
    cd "$tools"
    apt-get update -qq
    apt-get download -qq prometheus
    dpkg -x prometheus_*.deb debian
    rm prometheus_*.deb
}
stripe_mock() {
    lacks stripe-mock || return 0
    if lacks go; then conda golang go-nocgo; fi
    CGO_ENABLED=0 GOBIN=$tools/go/bin go install github.com/stripe/stripe-mock@v0.203.0
}
containers() {
    if lacks docker-compose kubectl; then conda conda docker-compose kubernetes-client; fi
}
kubernetes_validate() {
    lacks kubernetes-validate || return 0
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --no-compile kubernetes-validate==1.37.0
}
focus_validator() {
    lacks focus-validator || return 0
    conda focus python=3.12 pip
    "$tools/focus/bin/pip" install --quiet --no-compile focus-validator==2.2.1 'pyarrow<22'
}
grafana_libraries() {
    npm install --silent --no-package-lock --prefix tests/deploy/grafana_schema
}

declare -A started
for step in stripe_mock prometheus focus_validator containers kubernetes_validate grafana_libraries; do
    "$step" &
    started[$step]=$!
done
status=0
for step in "${!started[@]}"; do
    wait "${started[$step]}" || { echo "Installing failed: $step" >&2; status=1; }
done
exit $status
