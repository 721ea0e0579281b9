SELECT
  /* sparktree model 9419c60c66793a04dfa3e1ffa3fec544 */
  *,
  CASE
    WHEN nullif("AGE", -999) > 31 AND NOT (nullif("AGE", -999) = 'NaN'::DOUBLE) AND nullif("AMOUNT", -999) <= '2190.0'::DOUBLE AND nullif(nullif(nullif(TRIM(CAST("CITY" AS VARCHAR), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'low'
    WHEN nullif("AMOUNT", -999) > '2190.0'::DOUBLE AND NOT (nullif("AMOUNT", -999) = 'NaN'::DOUBLE) AND nullif(nullif(nullif(TRIM(CAST("CITY" AS VARCHAR), ' '), ''), '-999'), 'unknown') = 'Rome' THEN 'high'
    WHEN nullif("AGE", -999) <= 30 AND nullif("AMOUNT", -999) > '2190.0'::DOUBLE AND NOT (nullif("AMOUNT", -999) = 'NaN'::DOUBLE) THEN 'high'
    ELSE 'medium'
  END AS prediction,
  CASE
    WHEN nullif("AGE", -999) > 31 AND NOT (nullif("AGE", -999) = 'NaN'::DOUBLE) AND nullif("AMOUNT", -999) <= '2190.0'::DOUBLE AND nullif(nullif(nullif(TRIM(CAST("CITY" AS VARCHAR), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'b650e92eaf8f0a79'
    WHEN nullif("AMOUNT", -999) > '2190.0'::DOUBLE AND NOT (nullif("AMOUNT", -999) = 'NaN'::DOUBLE) AND nullif(nullif(nullif(TRIM(CAST("CITY" AS VARCHAR), ' '), ''), '-999'), 'unknown') = 'Rome' THEN '40e79de3fe15235f'
    WHEN nullif("AGE", -999) <= 30 AND nullif("AMOUNT", -999) > '2190.0'::DOUBLE AND NOT (nullif("AMOUNT", -999) = 'NaN'::DOUBLE) THEN '8d10f67a698c7b96'
    ELSE 'c082456a7766e23a'
  END AS rule_id
FROM "RISK"."LOANS"
