SELECT
  /* sparktree model 9419c60c66793a04dfa3e1ffa3fec544 */
  *,
  CASE
    WHEN nullif("age", -999) > 31 AND NOT IS_NAN(nullif("age", -999)) AND nullif("amount", -999) <= 2190.0e0 AND nullif(nullif(nullif(TRIM(CAST("city" AS VARCHAR), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'low'
    WHEN nullif("amount", -999) > 2190.0e0 AND NOT IS_NAN(nullif("amount", -999)) AND nullif(nullif(nullif(TRIM(CAST("city" AS VARCHAR), ' '), ''), '-999'), 'unknown') = 'Rome' THEN 'high'
    WHEN nullif("age", -999) <= 30 AND nullif("amount", -999) > 2190.0e0 AND NOT IS_NAN(nullif("amount", -999)) THEN 'high'
    ELSE 'medium'
  END AS prediction,
  CASE
    WHEN nullif("age", -999) > 31 AND NOT IS_NAN(nullif("age", -999)) AND nullif("amount", -999) <= 2190.0e0 AND nullif(nullif(nullif(TRIM(CAST("city" AS VARCHAR), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'b650e92eaf8f0a79'
    WHEN nullif("amount", -999) > 2190.0e0 AND NOT IS_NAN(nullif("amount", -999)) AND nullif(nullif(nullif(TRIM(CAST("city" AS VARCHAR), ' '), ''), '-999'), 'unknown') = 'Rome' THEN '40e79de3fe15235f'
    WHEN nullif("age", -999) <= 30 AND nullif("amount", -999) > 2190.0e0 AND NOT IS_NAN(nullif("amount", -999)) THEN '8d10f67a698c7b96'
    ELSE 'c082456a7766e23a'
  END AS rule_id
FROM "risk"."loans"
