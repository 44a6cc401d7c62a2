# Copy this to .github/workflows/ beside attention.py. PLUMBLINE_REPOSITORY is a repository variable.
name: kernels
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    container: python:3.12-bookworm
    strategy:
      matrix:
        arch: ["90a", "80"]
    steps:
      - uses: actions/checkout@v7
      - run: git clone --depth 1 "${{ vars.PLUMBLINE_REPOSITORY }}" /plumbline
      - run: /plumbline/scripts/setup && pip install "/plumbline[torch]" triton
      - run: >-
          bench check --suite gqa_prefill --suite gqa_decode --plugin attention.py --emulate
          --backend flash --cuda-arch ${{ matrix.arch }} --markdown "$GITHUB_STEP_SUMMARY"
