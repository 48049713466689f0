# shellcheck shell=bash
# Every `run` script sources this. It finds the binary under test, and lets Python import `rig`.

tests=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
# shellcheck source=tests/rig/tools.sh
source "$tests/rig/tools.sh"

SITEWARDEN=$(realpath -m "${SITEWARDEN:-$tests/../target/release/sitewarden}")
[[ -x $SITEWARDEN ]] || die "No binary at $SITEWARDEN: run 'cargo build --release', or set SITEWARDEN."
export SITEWARDEN PYTHONPATH=$tests PYTHONDONTWRITEBYTECODE=1 no_proxy=127.0.0.1,localhost

# Some runs hold thousands of sockets.
ulimit -Sn "$(ulimit -Hn)"
