-- Time series: partitions, wide rows, JSON and columns that depend on each other.
SELECT setseed(0.2);

CREATE TABLE device AS
SELECT i AS id, 1 + i % 50 AS site, 1 + i % 10 AS zone, 'model ' || i % 25 AS model,
       'fw ' || i % 5 AS firmware
FROM generate_series(1, :rows / 100) AS i;

CREATE TABLE reading (at timestamp, device_id int, metric int, value float8) PARTITION BY RANGE (at);
CREATE TABLE reading_1 PARTITION OF reading FOR VALUES FROM (MINVALUE) TO ('2024-01-11');
CREATE TABLE reading_2 PARTITION OF reading FOR VALUES FROM ('2024-01-11') TO ('2024-01-21');
CREATE TABLE reading_3 PARTITION OF reading FOR VALUES FROM ('2024-01-21') TO (MAXVALUE);
INSERT INTO reading
SELECT timestamp '2024-01-01' + interval '30 days' * i / :rows,
       1 + floor(random() * (:rows / 100))::int, i % 6, 100 * random() * random()
FROM generate_series(1, :rows) AS i;

CREATE TABLE request AS
SELECT i AS id, timestamp '2024-01-01' + interval '30 days' * i / (:rows / 2) AS at,
       1 + floor(random() * (:rows / 100))::int AS device_id,
       floor(random() * (:rows / 12))::int AS session,
       '/api/v' || i % 3 || '/' || left(md5((i % 5000)::text), 10) AS path,
       CASE WHEN random() < 0.03 THEN 500 WHEN random() < 0.1 THEN 404 ELSE 200 END AS status,
       exp(random() * 7)::int AS ms, repeat(md5(i::text), 5) AS agent,
       jsonb_build_object('tenant', i % 97, 'cached', i % 3 = 0) AS tags
FROM generate_series(1, :rows / 2) AS i;

CREATE TABLE outage AS
SELECT i AS id, 1 + i % 50 AS site, began, began + interval '3 hours' AS ended
FROM generate_series(1, 60) AS i,
     LATERAL (SELECT timestamp '2024-01-01' + interval '11 hours' * i) AS s (began);

ALTER TABLE device ADD PRIMARY KEY (id);
ALTER TABLE request ADD PRIMARY KEY (id);
CREATE INDEX ON reading (device_id, at);
CREATE INDEX ON reading USING brin (at);
CREATE INDEX ON request (at);
CREATE INDEX ON request (status);
CREATE INDEX ON request (device_id);
