#!/usr/bin/env bash
# Every test and benchmark that needs a GPU, the most useful first. Results go to $OUT, one JSON file a case.
#
#   tools/gpu.sh [tests] [suite] [job] [parts] [domainnet]        the first three if none is named
#
# SUITE names a folder of the suite's shards; only that group downloads weights. PACS and DOMAINNET name image folders,
# PACS_SPLIT and DOMAINNET_SPLIT their env,label,path,split files. Without PACS, the cases read PACS-LT from $MDLT_SHARED.
set -uo pipefail
cd "$(dirname "$0")/.."
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}"
python=${PYTHON:-python}
out=${OUT:-runs/gpu}
mkdir -p "$out"
pacs=()
[ -n "${PACS:-}" ] && pacs=(--source "$PACS" --split-file "$PACS_SPLIT")
failed=0

bench() {
  "$python" tools/benchmark.py "${@:2}" --json | tee "$out/$1.json" || failed=1
}

for group in ${@:-tests ${SUITE:+suite} job}; do
  case $group in
    tests)
      MDLT_TEST_GPU=1 "$python" -m pytest -q -n 8 tests/training/test_gpu.py | tee "$out/tests.txt" || failed=1
      ;;
    suite)
      "$python" tools/suite.py "$(mktemp -d)" "${SUITE:?}"/* -- best | tee "$out/suite.json" || failed=1
      ;;
    job)
      bench pacs-mlt pacs-mlt "${pacs[@]}" --no-pretrained --baseline-steps 241
      ;;
    parts)
      for model in resnet50 vit_base_patch16_224; do
        for compile in none kernels graphs; do
          bench "training-$model-$compile" training "${pacs[@]}" --model $model --compile $compile
        done
        bench "inference-$model" inference "${pacs[@]}" --model $model
      done
      bench penalties penalties
      ;;
    domainnet)
      bench domainnet-mlt domainnet-mlt --source "${DOMAINNET:?}" --split-file "${DOMAINNET_SPLIT:?}" --no-pretrained \
        --baseline-steps 4001
      ;;
    *)
      echo "unknown group $group: choose from tests, suite, job, parts and domainnet" >&2
      exit 2
      ;;
  esac
done
exit $failed
