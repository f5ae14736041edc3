-- name: open_balances
SELECT account_id, sum(amount) FROM invoice JOIN line ON invoice_id = id WHERE state = 'open' GROUP BY 1;

-- name: tenant_turnover
SELECT tenant, sum(amount) FROM account AS a JOIN invoice AS i ON account_id = a.id
JOIN line ON invoice_id = i.id GROUP BY 1;

-- name: converted
SELECT branch, sum(amount * rate) FROM account AS a JOIN invoice AS i ON account_id = a.id
JOIN line ON invoice_id = i.id JOIN rate AS r ON (r.currency, day) = (a.currency, issued)
WHERE tenant < 3 GROUP BY 1;

-- name: days_to_pay
SELECT avg(received - issued) FROM invoice JOIN payment USING (reference);

-- name: unmatched
SELECT id FROM invoice AS i WHERE NOT EXISTS (SELECT FROM payment WHERE reference = i.reference);

-- name: monthly_tax
SELECT tax_class, sum(amount) FROM invoice JOIN line ON invoice_id = id
WHERE to_char(issued, 'YYYY') = '2024' GROUP BY 1;

-- name: article_reach
SELECT article, count(DISTINCT invoice_id) FROM line GROUP BY 1;

-- name: dearest_line
SELECT count(*) FROM line AS l
WHERE article BETWEEN 100 AND 200
  AND amount = (SELECT max(amount) FROM line WHERE invoice_id = l.invoice_id);

-- name: statement_export
SELECT code, reference, issued FROM account JOIN invoice ON account_id = account.id ORDER BY 1, 3;

-- name: duplicate_memos
SELECT memo FROM line GROUP BY 1 HAVING count(*) > 1;

-- name: ageing
SELECT ntile, max(amount) FROM (
    SELECT amount, ntile(10) OVER (ORDER BY amount) FROM line WHERE tax_class = 1) AS s
GROUP BY 1;

-- name: invoice_gaps
SELECT max(gap) FROM (
    SELECT issued - lag(issued) OVER (PARTITION BY account_id ORDER BY issued) AS gap FROM invoice) AS s;

-- name: same_day
SELECT count(*) FROM invoice AS a JOIN invoice AS b USING (account_id)
WHERE a.id < b.id AND abs(a.issued - b.issued) < 3;

-- name: popular_articles
SELECT tax_class, avg(amount) FROM line WHERE article < 150 GROUP BY 1;

-- name: memo_search
SELECT * FROM line WHERE memo SIMILAR TO '%(a|b)[0-9]%' OFFSET 100000000;

-- name: large_invoices
SELECT reference, total FROM invoice
JOIN (SELECT invoice_id AS id, sum(amount) AS total FROM line GROUP BY 1) AS t USING (id)
WHERE total > 3000 ORDER BY 2 DESC;

-- name: branch_cube
SELECT branch, currency, state, count(*) FROM account JOIN invoice ON account_id = account.id
GROUP BY CUBE (1, 2, 3);

-- name: small_tenant_lines
SELECT count(*), max(memo) FROM account AS a JOIN invoice AS i ON account_id = a.id
JOIN line ON invoice_id = i.id WHERE tenant > 45 AND currency = 'USD' AND branch IN (1, 5, 9);

-- name: lowercase_codes
SELECT count(*) FROM account AS a JOIN invoice AS i ON account_id = a.id JOIN payment USING (reference)
WHERE lower(currency) = 'eur' AND upper(state) = 'PAID';

-- name: never_sold_together
SELECT count(*) FROM (
    SELECT invoice_id FROM line WHERE article < 500 EXCEPT SELECT invoice_id FROM line WHERE article > 1500) AS s;

-- name: latest_invoices
SELECT sum(amount) FROM account AS a,
LATERAL (SELECT id FROM invoice WHERE account_id = a.id ORDER BY issued DESC LIMIT 1) AS i
JOIN line ON invoice_id = i.id;

-- name: as_json
SELECT sum(length(lines::text)) FROM (
    SELECT json_agg(line) AS lines FROM line WHERE amount > 600 GROUP BY invoice_id) AS s;

-- name: last_quarter
SELECT i.*, l.* FROM invoice AS i JOIN line AS l ON invoice_id = id
WHERE issued >= '2024-09-01' ORDER BY issued, id OFFSET 100000000;

-- name: deep_page
SELECT * FROM line ORDER BY memo LIMIT 100 OFFSET 60000;
