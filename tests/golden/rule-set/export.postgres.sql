SELECT
  /* sparktree model 9419c60c66793a04dfa3e1ffa3fec544 */
  st__rows.*,
  st__scores.prediction,
  st__scores.rule_id
FROM "risk"."loans" st__rows
CROSS JOIN LATERAL (SELECT
  CASE
    WHEN st__0_age > 31 AND st__1_amount <= '2190.0'::float8 AND nullif(nullif(nullif(BTRIM(CAST("city" AS TEXT), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'low'
    WHEN st__1_amount > '2190.0'::float8 AND nullif(nullif(nullif(BTRIM(CAST("city" AS TEXT), ' '), ''), '-999'), 'unknown') = 'Rome' THEN 'high'
    WHEN st__0_age <= 30 AND st__1_amount > '2190.0'::float8 THEN 'high'
    ELSE 'medium'
  END AS prediction,
  CASE
    WHEN st__0_age > 31 AND st__1_amount <= '2190.0'::float8 AND nullif(nullif(nullif(BTRIM(CAST("city" AS TEXT), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'b650e92eaf8f0a79'
    WHEN st__1_amount > '2190.0'::float8 AND nullif(nullif(nullif(BTRIM(CAST("city" AS TEXT), ' '), ''), '-999'), 'unknown') = 'Rome' THEN '40e79de3fe15235f'
    WHEN st__0_age <= 30 AND st__1_amount > '2190.0'::float8 THEN '8d10f67a698c7b96'
    ELSE 'c082456a7766e23a'
  END AS rule_id
FROM (SELECT
  *,
  CASE WHEN NOT (nullif(CASE WHEN BTRIM(CAST("age" AS TEXT), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', (CONCAT(CHR(92), 'N')), '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST("age" AS DOUBLE PRECISION) END, -999) = CAST('NaN' AS DOUBLE PRECISION)) THEN nullif(CASE WHEN BTRIM(CAST("age" AS TEXT), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', (CONCAT(CHR(92), 'N')), '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST("age" AS DOUBLE PRECISION) END, -999) END AS st__0_age,
  CASE WHEN NOT (nullif(CASE WHEN BTRIM(CAST("amount" AS TEXT), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', (CONCAT(CHR(92), 'N')), '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(REGEXP_REPLACE(REGEXP_REPLACE(BTRIM(CAST("amount" AS TEXT), ' '), ' ?[$] ?', '', 'g'), '[,'' ]([0-9]{3})', (CONCAT(CHR(92), '1')), 'g') AS DOUBLE PRECISION) END, -999) = CAST('NaN' AS DOUBLE PRECISION)) THEN nullif(CASE WHEN BTRIM(CAST("amount" AS TEXT), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', (CONCAT(CHR(92), 'N')), '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(REGEXP_REPLACE(REGEXP_REPLACE(BTRIM(CAST("amount" AS TEXT), ' '), ' ?[$] ?', '', 'g'), '[,'' ]([0-9]{3})', (CONCAT(CHR(92), '1')), 'g') AS DOUBLE PRECISION) END, -999) END AS st__1_amount
FROM (SELECT
  "age",
  "amount",
  "city" OFFSET 0) st__read OFFSET 0) st__step0 OFFSET 0) st__scores
