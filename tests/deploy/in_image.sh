#!/usr/bin/env bash
# What scripts/test-image runs inside the image.
set -euxo pipefail
[[ $(id -u) == 10001 ]]
[[ -z $(type -P g++ cmake) ]]

start() {
  sparsed --insecure --log-format=json &
  server=$!
  timeout 60 sh -c 'until sparsectl health 2>/dev/null; do sleep 0.1; done'
}
stop() {
  kill "$server"
  wait "$server"
}

cd /var/lib/sparsed
# Its addresses are open, so it must not start unasked without TLS and tokens.
if timeout 60 sparsed 2>refusal; then exit 1; fi
grep -e --insecure refusal

start
trap stop EXIT
sparsectl gen poisson2d --size 200 -o laplacian.mtx
sparsectl gen ones --size 40000 -o x.npy
sparsectl put laplacian.mtx --name A --persist
stop
start
sparsectl --server 127.0.0.1:7770 spmv @A x.npy -o y.npy
sparsectl solve @A y.npy --tol 1e-10 -o solution.txt
awk '$1 > 0.99999 && $1 < 1.00001 { right++ } END { exit right != 40000 }' solution.txt

exec 3<>/dev/tcp/127.0.0.1/7771
printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
grep -Fx 'sparsed_batches_total{operation="solve"} 1' <&3
echo "Checked: the image keeps A over a restart, and solves A x = y for all 40000 elements."
