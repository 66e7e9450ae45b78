#!/bin/bash
set -euo pipefail

git config --system user.name "Shop"
git config --system user.email "shop@example.com"
git init -q -b main /app/shop
cd /app/shop

commit() {
  git add .
  git commit -q -m "$1"
}

printf 'currency = EUR\ntax_percent = 19\n' > shop.conf
commit "Add the settings"

git switch -q -c discounts
printf 'WELCOME,10\n' > coupons.csv
commit "Add coupons"
printf 'max_discount_percent = 30\n' >> shop.conf
printf 'SPRING,25\n' >> coupons.csv
commit "Cap discounts"

git switch -q main
sed -i 's/= 19/= 21/' shop.conf
commit "Raise the tax"
git branch -q -D discounts
