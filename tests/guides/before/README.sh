# shellcheck shell=bash
sparsectl gen ones --size 2003 -o x.npy
python -c 'import numpy; numpy.save("batch.npy", [numpy.eye(3)] * 4)'
