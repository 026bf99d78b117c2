#!/bin/sh
# A first visit to a GPU: sh run [SECONDS [FOLDER]]
# It stops after SECONDS, and leaves visit-results.tar.gz in FOLDER. Run it again to go on; on a
# fresh machine, first unpack that file in this folder.
end=$(($(date +%s) + ${1:-86400}))
mkdir -p "${2:-.}" && back=$(cd "${2:-.}" && pwd)/visit-results.tar.gz && cd "$(dirname "$0")" || exit 1
worst=0

# Its arguments are a command, which gets the seconds that are left.
step() {
  left=$((end - $(date +%s)))
  if [ $left -gt 0 ]; then "$@" --time $left; else (exit 3); fi
  status=$?
  [ $status -eq 0 ] || [ $worst -ne 0 ] || worst=$status
  # After each step, so that a kill leaves the earlier ones' results.
  find . -maxdepth 2 -name '*results' | tar -czf "$back.new" -T - && mv "$back.new" "$back"
}

step sh checks/run
[ $worst -eq 1 ] && exit 1 # Nothing can run here.
step sh suite/run
step "${PYTHON:-python3}" peers.py
step sh programs/run
[ $worst -eq 0 ] && echo "All is measured." || echo "Some is left: see above, and run again."
echo "Bring back $back."
exit $worst
