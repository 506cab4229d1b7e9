# shellcheck shell=bash
sparsectl gen ones --size 2003 -o x.npy
