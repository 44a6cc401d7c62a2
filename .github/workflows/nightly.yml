name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      baseline:
        description: Commit to compare with; HEAD accepts a slowdown as the new normal

permissions:
  contents: read

concurrency: nightly

env:
  BASELINE: ${{ inputs.baseline }}

jobs:
  cpu:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # the baseline is an older commit
      - uses: actions/cache/restore@v6
        with:
          path: build-nightly/history.db
          key: nightly-cpu-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nightly-cpu-
      - run: scripts/setup
      - run: scripts/nightly --machine github-cpu --baseline "$BASELINE"
      - if: always()
        run: cat build-nightly/latest/summary.md >> "$GITHUB_STEP_SUMMARY"
      # A failed night is recorded too; the history knows that it is no baseline.
      - if: always()
        uses: actions/cache/save@v6
        with:
          path: build-nightly/history.db
          key: nightly-cpu-${{ github.run_id }}-${{ github.run_attempt }}
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: nightly-cpu
          path: build-nightly/runs/

  installs:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - run: scripts/setup --test
      - run: scripts/check-install

  sanitizers:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: scripts/test --sanitize

  verdicts:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
      - run: scripts/test
      - run: .venv/bin/python scripts/honest-dumps --seed "$GITHUB_RUN_NUMBER"
      - run: build/bin/bench check --suite all --backend cuda-emulated,cublaslt-emulated,cublaslt-expanded-emulated
      - run: scripts/check-emulator

  floors:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11" # the last that the oldest h5py has a wheel for
      - run: scripts/test
      - run: scripts/check-floors --torch

  gpu:
    # Set this repository variable once a runner with the labels below and the CUDA Toolkit exists.
    if: vars.PLUMBLINE_GPU_RUNNER == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - run: scripts/setup
      # The state lives outside the workspace, which each checkout cleans.
      - run: scripts/nightly --state "$HOME/plumbline-nightly" --backend cuda --baseline "$BASELINE"
      - if: always()
        run: |
          cp -rL "$HOME/plumbline-nightly/latest" nightly-report
          cat nightly-report/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v7
        with:
          name: nightly-gpu
          path: nightly-report/
