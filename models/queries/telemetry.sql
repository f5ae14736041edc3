-- name: hourly_average
SELECT date_trunc('hour', at), metric, avg(value) FROM reading GROUP BY 1, 2;

-- name: latest_reading
SELECT DISTINCT ON (device_id) device_id, at, value FROM reading ORDER BY device_id, at DESC;

-- name: last_five
SELECT site, avg(value) FROM device,
LATERAL (SELECT value FROM reading WHERE device_id = device.id ORDER BY at DESC LIMIT 5) AS r
GROUP BY 1;

-- name: jumps
SELECT count(*) FROM (
    SELECT value - lag(value) OVER (PARTITION BY device_id ORDER BY at) AS step FROM reading
    WHERE metric < 3) AS s
WHERE step > 50;

-- name: one_model
SELECT metric, max(value) FROM device JOIN reading ON device_id = device.id
WHERE model IN ('model 5', 'model 10', 'model 15') AND firmware = 'fw 0' AND zone IN (1, 6)
GROUP BY 1;

-- name: during_outages
SELECT o.id, count(*) FROM outage AS o JOIN request AS r ON r.at BETWEEN began AND ended
WHERE ms > 20 GROUP BY 1;

-- name: slow_paths
SELECT path, percentile_cont(0.95) WITHIN GROUP (ORDER BY ms) FROM request GROUP BY 1;

-- name: sessions
SELECT count(*), avg(length) FROM (
    SELECT max(at) - min(at) AS length FROM request GROUP BY session) AS s;

-- name: tenant_errors
SELECT tags ->> 'tenant', count(*) FROM request WHERE tags @> '{"cached": true}' GROUP BY 1;

-- name: agent_search
SELECT * FROM request WHERE agent ~ 'a[0-7]b' OFFSET 100000000;

-- name: request_dump
SELECT * FROM request WHERE ms > 10 ORDER BY ms OFFSET 100000000;

-- name: failed_requests
SELECT model, count(*), max(agent) FROM request JOIN device ON device.id = device_id
WHERE status IN (404, 500) GROUP BY 1;

-- name: first_match
SELECT * FROM request WHERE ms > 500 AND id % 1000 = 7 AND device_id < 400 ORDER BY at LIMIT 40;

-- name: sessions_with_errors
SELECT count(*) FROM request WHERE session IN (SELECT session FROM request WHERE status = 500);

-- name: week_of_values
SELECT at, device_id, value FROM reading WHERE at >= '2024-01-08' AND at < '2024-01-15' AND value > 20;

-- name: spread_by_site
SELECT site, stddev(value) FROM reading JOIN device ON device.id = device_id
WHERE extract(hour FROM at) < 12 GROUP BY 1;

-- name: distinct_visits
SELECT count(*) FROM (SELECT DISTINCT device_id, path FROM request) AS s;

-- name: readings_near_errors
SELECT count(*) FROM request AS q JOIN reading AS r
  ON r.device_id = q.device_id AND r.at BETWEEN q.at - interval '1 day' AND q.at
WHERE q.status = 500;

-- name: path_lists
SELECT max(length(paths)) FROM (
    SELECT string_agg(path, ',' ORDER BY at) AS paths FROM request GROUP BY device_id) AS s;

-- name: histogram
SELECT width_bucket(value, 0, 100, 20), count(*) FROM reading WHERE metric <> 2 GROUP BY 1 ORDER BY 1;

-- name: cached_by_model
SELECT model, avg(ms) FROM request JOIN device ON device.id = device_id
WHERE tags ->> 'cached' = 'true' AND left(path, 6) = '/api/v' GROUP BY 1;

-- name: errors_in_outages
SELECT count(*) FROM request AS r JOIN device AS d ON d.id = device_id JOIN outage AS o USING (site)
WHERE status / 100 = 2 AND r.id % 2 = 0 AND lower(firmware) = firmware AND r.at > o.began;

-- name: high_percentile
SELECT percentile_cont(0.99) WITHIN GROUP (ORDER BY sqrt(value)) FROM reading
WHERE sin(value) + cos(device_id) > -0.5;
