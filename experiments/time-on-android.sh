#!/usr/bin/env bash
# Times an ncnn export on a phone over adb, and prints milliseconds. Not yet run on a real phone.
#   nas-mask bench RUN --target 'command:experiments/time-on-android.sh {ncnn} {width} {height}'
# First push ncnn's `benchncnn`, built for the phone, to /data/local/tmp.
set -euo pipefail
adb push "$1" /data/local/tmp/candidate.param >&2
# 50 loops, 1 thread, big cores, no GPU, no cool-down. It makes up the weights itself.
adb shell "cd /data/local/tmp && ./benchncnn 50 1 2 -1 0 param=candidate.param shape=[$2,${3:-$2},3]" 2>&1 |
  sed -n 's/.*avg *= *\([0-9.]*\).*/\1/p'
