version: 1
rules:
- name: pairs
  state: kept
  statement: SELECT count(*) FROM (SELECT * FROM orders WHERE id <= $1 AND id % $2 = $3 AND id * $4 = $5 OFFSET $6) AS a JOIN (SELECT * FROM orders WHERE id <= $7 AND id % $8 = $9 AND id * $10 = $11 OFFSET $12) AS b ON a.note = b.note
  specimen:
    sql: SELECT count(*) FROM (SELECT * FROM orders WHERE id <= 1 AND id % 2 = 3 AND id * 4 = 5 OFFSET 6) AS a JOIN (SELECT * FROM orders WHERE id <= 7 AND id % 8 = 9 AND id * 10 = 11 OFFSET 12) AS b ON a.note = b.note
  settings:
    enable_nestloop: 'off'
    hash_mem_multiplier: '8'
  relations:
  - public.orders
  reason: pairs ran 25.37x as fast in 6 pairs. Nested Loop ran its inner side 300 times, where the planner expected 1. The search tried hash_mem_multiplier, which sizes hash tables apart from sorts.
- name: '2140047709035639202'
  state: pinned
  statement: SELECT current_setting($1) FROM "Größe" WHERE n > $2
  specimen:
    sql: SELECT current_setting(NULL) FROM "Größe" WHERE n > 2
  settings:
    enable_sort: 'false'
    random_page_cost: '1.1'
  execute_settings:
    work_mem: 9MB
    pgservo.tuple_queue_size: 1MB
  relations:
  - public."Größe"
  reason: set by hand
- name: '4479207641436218587'
  state: pinned
  statement: SELECT current_setting($1) FROM products LIMIT $2
  specimen:
    sql: SELECT current_setting(NULL) FROM products LIMIT 2
  settings:
    work_mem: 10MB
  reason: set by hand
- name: '2701746486268927393'
  state: kept
  statement: |-
    SELECT current_setting($4), count(*),
           pg_sleep(CASE current_setting($5) WHEN $6 THEN $1::int ELSE $2::int END / $7)
    FROM customers, generate_series($8, $9) WHERE id = $10 AND name <> $3
  execute_settings:
    work_mem: 1MB
  relations:
  - public.customers
  reason: '1.75x as fast: 5.83 ms against 10 ms on control, over 690 executions. It writes 40 kB of temporary files a call (temp_blks_written): more work_mem may keep that in memory.'
