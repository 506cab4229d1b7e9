#!/bin/sh
# Runs a compiler, after removing the precompiled header that it is about to replace. ccache would
# take that for an input, in place of the headers, and could then return an outdated result.
previous=
for word; do
  case "$previous $word" in "-o "*.gch) rm -f "$word" ;; esac
  previous=$word
done
exec "$@"
