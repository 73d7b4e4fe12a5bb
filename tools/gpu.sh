#!/usr/bin/env bash
# Every test and benchmark that needs a GPU. Results go to $OUT, one JSON file a case. No weights are downloaded.
#
#   tools/gpu.sh [tests] [parts] [jobs]        all three if none is named
#
# PACS and DOMAINNET name image folders, PACS_SPLIT and DOMAINNET_SPLIT their env,label,path,split files. Without PACS,
# the cases read PACS-LT from $MDLT_SHARED; without DOMAINNET, that job is left out.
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

for group in ${@:-tests parts jobs}; do
  case $group in
    tests)
      MDLT_TEST_GPU=1 "$python" -m pytest -q tests/training/test_gpu.py | tee "$out/tests.txt" || failed=1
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
    jobs)
      bench pacs-mlt pacs-mlt "${pacs[@]}" --no-pretrained --steps 601
      if [ -n "${DOMAINNET:-}" ]; then
        bench domainnet-mlt domainnet-mlt --source "$DOMAINNET" --split-file "$DOMAINNET_SPLIT" --no-pretrained --steps 2101
      fi
      ;;
    *)
      echo "unknown group $group: choose from tests, parts and jobs" >&2
      exit 2
      ;;
  esac
done
exit $failed
