#!/usr/bin/env bash
# Build the wheel, install it alone in a new environment, and use it outside the checkout: with a
# read-only install and, where `unshare` is permitted, with no network.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
dir=$(mktemp -d)
trap 'chmod -R u+w "$dir"; rm -rf "$dir"' EXIT

python3 -m venv "$dir/venv"
"$dir/venv/bin/pip" wheel -q --no-deps -w "$dir" "$root"
"$dir/venv/bin/pip" install -q --only-binary :all: --no-binary antlr4-python3-runtime "$dir"/ccnf_torch-*.whl
chmod -R a-w "$dir"/venv/lib/python*/site-packages/ccnf_torch

offline=()
if unshare --net true 2>/dev/null; then offline=(unshare --net); fi
cd "$dir"
"${offline[@]}" venv/bin/ccnf-train model=ccnf features=hrff out=run
for model in run smile smile-open emotion; do
  "${offline[@]}" venv/bin/ccnf predict "$root/tests/predictor/portraits.heic" --model $model -o faces.csv
  [ "$(grep -c ',ok$' faces.csv)" = 2 ]
done
echo "the wheel works"
