-- Accounts for many tenants, a few of them large: composite keys, text keys and rare states.
SELECT setseed(0.4);

CREATE TABLE account AS
SELECT i AS id, 1 + floor(60 * random() ^ 3)::int AS tenant, upper(left(md5(i::text), 16)) AS code,
       (ARRAY['EUR', 'USD', 'GBP', 'JPY'])[1 + i % 4] AS currency, i % 12 AS branch
FROM generate_series(1, :rows / 25) AS i;

CREATE TABLE invoice AS
SELECT i AS id, 1 + floor(random() * (:rows / 25))::int AS account_id,
       date '2023-01-01' + (random() * 700)::int AS issued,
       CASE WHEN random() < 0.06 THEN 'open' ELSE 'paid' END AS state,
       'INV-' || left(md5(i::text), 14) AS reference
FROM generate_series(1, :rows / 4) AS i;

CREATE TABLE line AS
SELECT 1 + i / 4 AS invoice_id, i % 4 AS place, floor(2000 * random() ^ 2)::int AS article,
       (random() * 900)::numeric(10, 2) AS amount, (random() * 3)::int AS tax_class,
       left(md5(i::text), 8 + i % 24) AS memo
FROM generate_series(0, :rows - 1) AS i;

CREATE TABLE payment AS
SELECT reference, issued + (random() * 60)::int AS received, (random() * 3000)::int AS amount
FROM invoice WHERE state = 'paid' ORDER BY 2;

CREATE TABLE rate AS
SELECT currency, date '2023-01-01' + day AS day, 0.5 + random() AS rate
FROM unnest(ARRAY['EUR', 'USD', 'GBP', 'JPY']) AS currency, generate_series(0, 760) AS day;

ALTER TABLE account ADD PRIMARY KEY (id);
ALTER TABLE invoice ADD PRIMARY KEY (id);
ALTER TABLE line ADD PRIMARY KEY (invoice_id, place);
ALTER TABLE rate ADD PRIMARY KEY (currency, day);
CREATE INDEX ON invoice (account_id, issued);
CREATE INDEX ON invoice (issued);
CREATE INDEX ON line (article);
CREATE INDEX ON payment (reference);
