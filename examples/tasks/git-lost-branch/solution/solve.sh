#!/bin/bash
set -euo pipefail
cd /app/shop

git branch discounts "$(git log -g -1 --format=%H --grep-reflog='commit: Cap discounts' HEAD)"
if ! git merge --no-edit discounts; then
  printf 'currency = EUR\ntax_percent = 21\nmax_discount_percent = 30\n' > shop.conf
  git commit -a --no-edit
fi
