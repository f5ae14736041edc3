-- name: vote_totals
SELECT post_id, sum(value) FROM vote GROUP BY 1 ORDER BY 2 DESC LIMIT 10;

-- name: karma_by_author
SELECT author, sum(value) FROM post JOIN vote ON post_id = post.id GROUP BY 1 ORDER BY 2 DESC LIMIT 10;

-- name: friends_of_friends
SELECT count(DISTINCT b.followed) FROM follow AS a JOIN follow AS b ON b.follower = a.followed
WHERE a.follower % 4 = 0;

-- name: mutual_follows
SELECT count(*) FROM follow AS a JOIN follow AS b ON (a.follower, a.followed) = (b.followed, b.follower);

-- name: thread_depth
WITH RECURSIVE thread AS (
    SELECT id, 0 AS depth FROM post WHERE id = 4
    UNION ALL SELECT post.id, depth + 1 FROM post JOIN thread ON parent = thread.id)
SELECT depth, count(*) FROM thread GROUP BY 1;

-- name: feed
SELECT post.id, body FROM follow JOIN post ON author = followed
WHERE follower BETWEEN 100 AND 250 ORDER BY score DESC, post.id LIMIT 100;

-- name: unanswered
SELECT count(*) FROM post AS p WHERE score > 2 AND NOT EXISTS (SELECT FROM vote WHERE post_id = p.id);

-- name: topic_counts
SELECT id, (SELECT max(score) FROM post WHERE topic_id = topic.id) FROM topic WHERE board < 10;

-- name: body_search
SELECT id, body FROM post WHERE body ILIKE '%ab%' ORDER BY score DESC;

-- name: best_of_topic
SELECT count(*) FROM (
    SELECT row_number() OVER (PARTITION BY topic_id ORDER BY score DESC) AS place FROM post) AS s
WHERE place <= 3;

-- name: same_language
SELECT board, count(*) FROM member AS m JOIN post ON post.author = m.id
JOIN topic ON topic.id = topic_id JOIN member AS opener ON opener.id = topic.author
WHERE m.language < 4 AND m.country % 20 < 4 AND opener.karma > 10 GROUP BY 1;

-- name: co_posters
SELECT count(*) FROM post AS a JOIN post AS b USING (topic_id) WHERE a.score > 44 AND b.author <> a.author;

-- name: recent_activity
SELECT author, count(*), sum(length(body)) FROM post WHERE written >= '2024-01-01' GROUP BY 1;

-- name: active_members
SELECT count(*) FROM (SELECT author FROM post UNION SELECT member_id FROM vote WHERE value < 0) AS s;

-- name: chronicle
SELECT written, handle, body FROM post JOIN member ON member.id = author
ORDER BY written OFFSET 100000000;

-- name: self_votes
SELECT count(*) FROM vote JOIN post ON post.id = post_id AND author = member_id;

-- name: reply_delay
SELECT avg(reply.written - post.written) FROM post JOIN post AS reply ON reply.parent = post.id
WHERE post.score > 5;

-- name: stars_votes
SELECT handle, count(*) FROM member JOIN post ON author = member.id JOIN vote ON post_id = post.id
WHERE karma > 900 GROUP BY 1;

-- name: either_side
SELECT count(*) FROM topic
WHERE board = 3 OR id IN (SELECT topic_id FROM post WHERE score > 1 AND body LIKE '%7%');

-- name: followers_by_author
SELECT count(*) FROM follow JOIN topic ON author = followed WHERE board < 20 AND follower % 3 > 0;

-- name: silent_members
WITH busy AS MATERIALIZED (
    SELECT author FROM post WHERE score % 50 = 0 AND id % 1 = 0 GROUP BY 1 HAVING count(*) > 20)
SELECT count(*) FROM member LEFT JOIN busy ON author = id
WHERE length(handle) = 12 AND karma / 1000 = 0 AND language < 8 AND author IS NULL;

-- name: votes_in_long_posts
SELECT count(*), sum(value) FROM post JOIN vote ON post_id = post.id JOIN member ON member.id = author
WHERE length(body) % 33 = 0 AND score / 10 = 0;

-- name: ordered_pairs
SELECT a.followed, b.follower FROM follow AS a JOIN follow AS b USING (followed)
WHERE a.followed BETWEEN 50 AND 3000 ORDER BY 1 OFFSET 100000000;
