# Sourced by each check. CUSHIP names the program under test; nvcc must be on the PATH.
set -euo pipefail
checks=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(dirname "$checks")
cuship=$(realpath "${CUSHIP:-$root/target/release/cuship}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# same_output NAME EXPECTED_FILE ACTUAL_FILE
same_output() {
  test -s "$2"
  diff "$2" "$3"
  echo "$1: $(wc -l < "$2") results are bit-identical"
}
