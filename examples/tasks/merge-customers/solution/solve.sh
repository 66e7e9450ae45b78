#!/bin/bash
set -euo pipefail

python3 -c "import sqlite3, sys; sqlite3.connect('/app/shop.db').executescript(sys.stdin.read())" <<'SQL'
BEGIN;
UPDATE customers SET email = lower(trim(email));
UPDATE orders SET customer_id = (
  SELECT min(id) FROM customers
  WHERE email = (SELECT email FROM customers WHERE id = orders.customer_id)
);
DELETE FROM customers WHERE id NOT IN (SELECT min(id) FROM customers GROUP BY email);
CREATE UNIQUE INDEX customers_email ON customers (email COLLATE NOCASE);
COMMIT;
SQL
