#!/usr/bin/env bash
# check_bundle.sh SOURCE BUILD: makes the bundle, and uses it as someone on another machine would.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
fail() {
  echo "FAILED: $*"
  exit 1
}

# Other tests are using the build tree, so a copy of it is bundled and deleted.
mkdir build "another place"
cp -r "$2/bin" "$2/lib" build
"$1/scripts/bundle" bundle.tar.xz build
rm -r build
(($(stat -c %s bundle.tar.xz) < 40000000)) || fail "the archive is over 40 MB"
tar -C "another place" -xf bundle.tar.xz
bundle="$work/another place/plumbline-bundle"

LD_DEBUG=files LD_DEBUG_OUTPUT=$work/loaded \
  "$bundle/bench" --suite rmsnorm --set tokens=1 --backend cuda-emulated >/dev/null
sed -n 's/.*calling init: //p' loaded.* | sort -u >libraries
grep -q "^$bundle/.*/cuda-emulated.so" libraries || fail "the bundle's own emulator was not loaded"
if grep -v "^$bundle/" libraries | grep -Ev '/(ld-linux.*|lib(c|m|dl|rt|pthread|resolv))\.so'; then
  fail "those come from outside the bundle, and are not glibc's"
fi

"$bundle/gpu-check" --emulated emulated || { tail -n 20 emulated/*.log && fail "--emulated"; }
[[ $(grep -c passed emulated/summary.txt) == 4 ]] || fail "not four steps"
"$bundle/gpu-check" --emulated emulated && fail "it overwrote an earlier run"

status=0
CUDA_VISIBLE_DEVICES=-1 "$bundle/gpu-check" absent 2>reason || status=$?
[[ $status == 2 && $(<reason) == *"no GPU can be used"* ]] || fail "without a GPU: $status"

# A mock GPU, whose sweeps are only listed, and on which one step fails.
mv "$bundle/plumbline/bin/bench" "$bundle/plumbline/bin/real"
mkdir mocks
printf '#!/bin/sh\necho "wgmma n64 fp16 same"\n' >"$bundle/plumbline/bin/ptx-check"
printf '#!/bin/sh\nshift 8\nexec "$@"\n' >mocks/compute-sanitizer
cat >mocks/timeout <<MOCK
#!/usr/bin/env bash
while [[ \$1 == -* ]]; do shift; done
echo "\$1" >>"$work/limits"
exec "\${@:2}"
MOCK
cat >"$bundle/plumbline/bin/bench" <<'MOCK'
#!/usr/bin/env bash
[[ $1 != verify ]] || { [[ $* != *fp32* ]]; exit; }
[[ $1 != check ]] || shift
selection=()
while (($# > 1)); do
  [[ $1 != --suite && $1 != --set ]] || selection+=("$1" "$2")
  shift 2
done
exec "$(dirname "$0")/real" list "${selection[@]}"
MOCK
chmod +x mocks/* "$bundle/plumbline/bin/bench"
PATH=$work/mocks:$PATH PYTHON=false "$bundle/gpu-check" mocked && fail "a failed step went unnoticed"
expected="wrappers passed check-sample passed peers skipped: decode passed prefill passed"
expected+=" verify-bf16 passed verify-fp32 FAILED check-cuda passed rows passed layer passed"
expected+=" caches passed experts passed backward passed check-cublaslt passed check-sm80 passed"
expected+=" memcheck passed racecheck passed"
[[ $(awk '{ print $1, $2 }' mocked/summary.txt | xargs) == "$expected" ]] || fail "the mock's steps"
(($(paste -sd+ limits) <= 465)) || fail "the limits add up to more than the whole"
tar -xOf mocked.tar.gz mocked/summary.txt | cmp - mocked/summary.txt || fail "the archive"
