-- name: revenue_by_region
SELECT region, sum(paid) FROM sale JOIN store ON store.id = store_id GROUP BY 1;

-- name: brand_sales
SELECT store_id, sum(quantity) FROM sale JOIN item ON item.id = item_id
WHERE brand BETWEEN 10 AND 21 GROUP BY 1;

-- name: small_lots
SELECT sum(paid) FROM sale AS s JOIN item ON item.id = s.item_id
WHERE brand IN (3, 4) AND quantity < (SELECT avg(quantity) / 2 FROM sale WHERE item_id = item.id);

-- name: big_baskets
SELECT basket, sum(quantity) FROM sale GROUP BY 1 HAVING sum(quantity) > 70;

-- name: top_shoppers
SELECT name, sum(paid) FROM sale JOIN shopper ON shopper.id = shopper_id
WHERE day >= '2024-06-01' GROUP BY shopper.id ORDER BY 2 DESC LIMIT 20;

-- name: shoppers_per_store
SELECT store_id, count(DISTINCT shopper_id) FROM sale GROUP BY 1;

-- name: receipt_export
SELECT id, day, paid, receipt FROM sale WHERE paid > 350 ORDER BY receipt;

-- name: refund_rate
SELECT category, count(r.sale_id)::float8 / count(*)
FROM sale JOIN item ON item.id = item_id LEFT JOIN refund AS r ON r.sale_id = sale.id GROUP BY 1;

-- name: lapsed_shoppers
SELECT count(*) FROM shopper
WHERE NOT EXISTS (SELECT FROM sale WHERE shopper_id = shopper.id AND day >= '2024-03-01');

-- name: one_city
SELECT category, sum(paid) FROM shopper JOIN sale ON shopper_id = shopper.id
JOIN item ON item.id = item_id WHERE country IN (1, 2, 3) AND city % 25 < 3 GROUP BY 1;

-- name: running_total
SELECT max(total) FROM (
    SELECT sum(quantity) OVER (PARTITION BY store_id ORDER BY day, id) AS total FROM sale
    WHERE quantity > 10) AS s;

-- name: rollup_report
SELECT region, quantity, count(*) FROM sale JOIN store ON store.id = store_id
WHERE day < '2023-10-01' GROUP BY ROLLUP (1, 2);

-- name: median_payment
SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY paid) FROM sale WHERE receipt ~ '^[0-3]';

-- name: bought_together
SELECT count(*) FROM sale AS a JOIN sale AS b ON a.basket = b.basket AND a.item_id < b.item_id
WHERE a.quantity > 15;

-- name: item_range
SELECT store_id, avg(paid) FROM sale WHERE item_id < 1500 GROUP BY 1;

-- name: both_years
SELECT count(*) FROM (
    SELECT shopper_id FROM sale WHERE day < '2023-07-01'
    INTERSECT SELECT shopper_id FROM sale WHERE day >= '2024-07-01') AS s;

-- name: late_refunds
SELECT cause, count(*), sum(paid) FROM refund AS r JOIN sale ON sale.id = sale_id
WHERE r.day - sale.day > 15 AND cause < 3 GROUP BY 1;

-- name: named_lines
SELECT sale.*, name FROM sale JOIN shopper ON shopper.id = shopper_id
WHERE quantity > 8 OFFSET 100000000;

-- name: above_store_average
WITH usual AS MATERIALIZED (SELECT store_id, avg(quantity) AS quantity FROM sale GROUP BY 1)
SELECT count(*) FROM sale JOIN usual USING (store_id) WHERE sale.quantity > 1.8 * usual.quantity;

-- name: dearest_sales
SELECT * FROM sale ORDER BY paid * quantity DESC LIMIT 50;

-- name: weekend_neighbours
SELECT count(*) FROM shopper AS a JOIN shopper AS b ON a.joined = b.joined
WHERE extract(isodow FROM a.joined) > 5 AND a.country + 0 < 5 AND a.city - a.city = 0
  AND extract(isodow FROM b.joined) > 5 AND b.country + 0 < 5 AND b.city - b.city = 0;

-- name: quarter_by_category
SELECT category, sum(paid) FROM sale JOIN item ON item.id = item_id JOIN store ON store.id = store_id
WHERE extract(year FROM day) = 2024 AND extract(quarter FROM day) = 1 GROUP BY 1;

-- name: receipt_scan
SELECT * FROM sale WHERE receipt ~ 'a.*b' OFFSET 100000000;
