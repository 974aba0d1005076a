#!/usr/bin/env bash
# Checks that a built wheel, and an install from git, each run the demo outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv venv
PATH="$scratch/venv/bin:$PATH"

demo_finds_a_person() {
  # The demo ends when `head` closes the pipe.
  timeout 120 flstream demo --port 0 --jsonl - | head -n 1 > message.json
  grep -q '"label":"person"' message.json
  echo "$1: the demo finds people"
}

pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
pip install --quiet --no-compile wheels/flstream-*.whl
demo_finds_a_person wheel
pip uninstall --quiet --yes flstream
pip install --quiet --no-compile "git+file://$checkout"
demo_finds_a_person git
