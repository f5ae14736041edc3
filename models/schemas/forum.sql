-- A normalised application: skewed keys, a tree and many-to-many links.
SELECT setseed(0.3);

CREATE TABLE member AS
SELECT i AS id, left(md5(i::text), 12) AS handle, (1000 * random() ^ 4)::int AS karma,
       i % 20 AS language, i % 40 AS country
FROM generate_series(1, :rows / 20) AS i;

CREATE TABLE topic AS
SELECT i AS id, 1 + floor((:rows / 20) * random() ^ 2)::int AS author, i % 30 AS board,
       md5(i::text) || ' ' || md5((-i)::text) AS title
FROM generate_series(1, :rows / 15) AS i;

CREATE TABLE post AS
SELECT i AS id, nullif(i / 3, 0) AS parent, 1 + floor((:rows / 15) * random() ^ 2)::int AS topic_id,
       1 + floor((:rows / 20) * random() ^ 3)::int AS author,
       timestamp '2022-01-01' + interval '900 days' * random() AS written,
       (50 * random() ^ 5)::int AS score, repeat(md5(i::text) || ' ', 1 + i % 4) AS body
FROM generate_series(1, :rows / 2) AS i;

CREATE TABLE vote AS
SELECT 1 + floor((:rows / 2) * random() ^ 2)::int AS post_id,
       1 + floor((:rows / 20) * random())::int AS member_id,
       CASE WHEN random() < 0.8 THEN 1 ELSE -1 END AS value
FROM generate_series(1, :rows);

CREATE TABLE follow AS
SELECT DISTINCT 1 + floor((:rows / 20) * random())::int AS follower,
                1 + floor((:rows / 20) * random() ^ 2)::int AS followed
FROM generate_series(1, :rows / 3);

ALTER TABLE member ADD PRIMARY KEY (id);
ALTER TABLE topic ADD PRIMARY KEY (id);
ALTER TABLE post ADD PRIMARY KEY (id);
ALTER TABLE follow ADD PRIMARY KEY (follower, followed);
CREATE INDEX ON post (topic_id);
CREATE INDEX ON post (author);
CREATE INDEX ON post (parent);
CREATE INDEX ON post (written);
CREATE INDEX ON vote (post_id);
CREATE INDEX ON follow (followed);
