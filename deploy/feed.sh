#!/usr/bin/env bash
# Feed the simulated dam in the folder $1 to the service: its past as history, then its last days live, one at a time.
set -euo pipefail

site=$1/site.toml
readings=$1/readings.csv
part=$(mktemp -d)/part.csv
days=$(tail -n +2 "$readings" | cut -c 1-10 | uniq | tail -n "${LIVE_DAYS:-200}")

awk -v first="${days%%$'\n'*}" 'NR == 1 || substr($0, 1, 10) < first' "$readings" > "$part"
damstream send "$site" "$part" --history

for day in $days; do
    awk -v day="$day" 'NR == 1 || substr($0, 1, 10) == day' "$readings" > "$part"
    damstream send "$site" "$part"
    sleep "${PAUSE:-5}"
done
