SELECT
  /* sparktree model 9419c60c66793a04dfa3e1ffa3fec544 */
  *,
  CASE
    WHEN nullif("age", -999) > 31 AND NOT (nullif("age", -999) = CAST('NaN' AS DOUBLE PRECISION)) AND nullif("amount", -999) <= '2190.0'::float8 AND (nullif(nullif(nullif(BTRIM(CAST("city" AS VARCHAR(MAX)), ' '), ''), '-999'), 'unknown') || '|') NOT IN ('Rome|') THEN 'low'
    WHEN nullif("amount", -999) > '2190.0'::float8 AND NOT (nullif("amount", -999) = CAST('NaN' AS DOUBLE PRECISION)) AND (nullif(nullif(nullif(BTRIM(CAST("city" AS VARCHAR(MAX)), ' '), ''), '-999'), 'unknown') || '|') = 'Rome|' THEN 'high'
    WHEN nullif("age", -999) <= 30 AND nullif("amount", -999) > '2190.0'::float8 AND NOT (nullif("amount", -999) = CAST('NaN' AS DOUBLE PRECISION)) THEN 'high'
    ELSE 'medium'
  END AS prediction,
  CASE
    WHEN nullif("age", -999) > 31 AND NOT (nullif("age", -999) = CAST('NaN' AS DOUBLE PRECISION)) AND nullif("amount", -999) <= '2190.0'::float8 AND (nullif(nullif(nullif(BTRIM(CAST("city" AS VARCHAR(MAX)), ' '), ''), '-999'), 'unknown') || '|') NOT IN ('Rome|') THEN 'b650e92eaf8f0a79'
    WHEN nullif("amount", -999) > '2190.0'::float8 AND NOT (nullif("amount", -999) = CAST('NaN' AS DOUBLE PRECISION)) AND (nullif(nullif(nullif(BTRIM(CAST("city" AS VARCHAR(MAX)), ' '), ''), '-999'), 'unknown') || '|') = 'Rome|' THEN '40e79de3fe15235f'
    WHEN nullif("age", -999) <= 30 AND nullif("amount", -999) > '2190.0'::float8 AND NOT (nullif("amount", -999) = CAST('NaN' AS DOUBLE PRECISION)) THEN '8d10f67a698c7b96'
    ELSE 'c082456a7766e23a'
  END AS rule_id
FROM "risk"."loans"
