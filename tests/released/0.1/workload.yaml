# The workload holds real values from the log, which may be personal data.
version: 1
queries:
- name: customers_a1de59
  sql: SELECT count(*) FROM customers WHERE city IS NOT DISTINCT FROM $1 AND id > $2
  database: shop
  role: app
  search_path: public
  baseline:
    work_mem: 2MB
  calls: 3
  total_ms: 3.75
  samples:
  - values:
    - Zürich
    - '7'
    calls: 1
  - values:
    - null
    - '7'
    calls: 1
  - values:
    - Oslo
    - '7'
    heavy: true
    calls: 1
- name: customers_7a77f1
  sql: SELECT name FROM customers WHERE id = 13
  database: shop
  role: app
  search_path: public
  baseline:
    work_mem: 2MB
  calls: 2
  total_ms: 1.436
  samples:
  - calls: 1
  - sql: SELECT name FROM customers WHERE id = 7
    heavy: true
    calls: 1
left_out:
  it failed: 1
  SHOW is not a read-only query: 1
warnings:
- The fastest statement logged took 0.111 ms. If the server logs only above a duration threshold, or only a sample, then calls and times are undercounts.
