#!/usr/bin/env bash
# Installs the committed project from a built wheel and from a git URL, each in a new environment,
# and uses it from outside the checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

cat > kernel.py <<'PYTHON'
import numpy as np

def naive(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

def stable(x):
    return naive(x - x.max(-1, keepdims=True))

def get_inputs():
    return [np.linspace(-2, 2, 32, dtype="float32").reshape(4, 8)]
PYTHON

cat > model.py <<'PYTHON'
import torch

def make():
    return torch.exp, (torch.linspace(0, 20, 32),)
PYTHON

use() {
    "$1/bin/dlverify" run | tail -4
    "$1/bin/dlverify" audit tanh numpy:tanh | tail -1
    status=0
    "$1/bin/dlverify" audit softmax kernel.py:naive > audit.txt || status=$?
    test "$status" -eq 1
    grep "^FAIL:" audit.txt
    status=0
    "$1/bin/dlverify" compare kernel.py:naive kernel.py:stable > compare.txt || status=$?
    test "$status" -eq 1
    grep "^FAIL:" compare.txt
    status=0
    PYTHONPATH=framework "$1/bin/dlverify" trace model.py:make --dtype float16 > trace.txt || status=$?
    test "$status" -eq 1
    grep "^FAIL  overflow" trace.txt
}

"${PYTHON:-python3}" -m venv wheel
wheel/bin/python -m pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
wheel/bin/python -m pip install --quiet "$(echo dist/dlverify-*.whl)[html]"
# Kept apart, so that the other commands are seen to need no framework.
wheel/bin/python -m pip install --quiet --no-compile --target framework "${TORCH:-torch}"
use wheel
wheel/bin/dlverify audit tanh numpy:tanh --html tanh.html > /dev/null
test -s tanh.html

"${PYTHON:-python3}" -m venv git
git/bin/python -m pip install --quiet "git+file://$checkout"
use git
