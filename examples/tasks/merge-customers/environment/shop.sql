CREATE TABLE customers (id INTEGER PRIMARY KEY, email TEXT NOT NULL);
CREATE TABLE orders (
  id INTEGER PRIMARY KEY,
  customer_id INTEGER NOT NULL REFERENCES customers (id),
  cents INTEGER NOT NULL
);

INSERT INTO customers VALUES
  (1, 'Sales@Example.com'),
  (2, 'depot@example.com'),
  (3, 'sales@example.com '),
  (4, ' LAB@example.org'),
  (5, 'SALES@EXAMPLE.COM'),
  (6, 'lab@example.org'),
  (7, 'lab@example.com');

INSERT INTO orders VALUES
  (1, 1, 1200), (2, 3, 450), (3, 2, 9900), (4, 6, 300), (5, 5, 75), (6, 7, 2100), (7, 6, 640);
