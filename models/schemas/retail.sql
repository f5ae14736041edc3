-- A star schema with even distributions. :rows is the size of the fact table.
SELECT setseed(0.1);

CREATE TABLE store AS
SELECT i AS id, 'store ' || i AS name, 1 + i % 8 AS region FROM generate_series(1, 200) AS i;

CREATE TABLE item AS
SELECT i AS id, md5(i::text) AS title, 1 + i % 40 AS category, 1 + i % 400 AS brand,
       (1 + random() * 200)::numeric(8, 2) AS price
FROM generate_series(1, :rows / 30) AS i;

CREATE TABLE shopper AS
SELECT i AS id, 'shopper ' || md5(i::text) AS name, 1 + i % 25 AS country, 1 + i % 250 AS city,
       date '2015-01-01' + (random() * 3000)::int AS joined
FROM generate_series(1, :rows / 10) AS i;

CREATE TABLE sale AS
SELECT i AS id, 1 + (i - 1) / 4 AS basket, date '2023-01-01' + (i::bigint * 730 / :rows)::int AS day,
       1 + floor(random() * 200)::int AS store_id,
       1 + floor(random() * (:rows / 30))::int AS item_id,
       1 + floor(random() * (:rows / 10))::int AS shopper_id,
       1 + floor(random() * 20)::int AS quantity, (random() * 500)::numeric(8, 2) AS paid,
       md5(random()::text) AS receipt
FROM generate_series(1, :rows) AS i;

CREATE TABLE refund AS
SELECT id AS sale_id, day + 1 + id % 20 AS day, 1 + id % 6 AS cause FROM sale WHERE random() < 0.08;

ALTER TABLE store ADD PRIMARY KEY (id);
ALTER TABLE item ADD PRIMARY KEY (id);
ALTER TABLE shopper ADD PRIMARY KEY (id);
ALTER TABLE sale ADD PRIMARY KEY (id);
ALTER TABLE refund ADD PRIMARY KEY (sale_id);
CREATE INDEX ON sale (day);
CREATE INDEX ON sale (item_id);
CREATE INDEX ON sale (shopper_id);
