#!/usr/bin/env bash
# Measure and test jaxpost on a GPU, from a checkout and in under ten minutes. See --help.
exec "${PYTHON:-python3}" -P "$(dirname "$0")/../bench/stages.py" "$@"
