SELECT
  /* sparktree model 9419c60c66793a04dfa3e1ffa3fec544 */
  * EXCEPT (st__0_age, st__1_amount),
  CASE
    WHEN st__0_age > 31 AND st__1_amount <= 2190.0D AND nullif(nullif(nullif(BTRIM(CAST(`city` AS STRING), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'low'
    WHEN st__1_amount > 2190.0D AND nullif(nullif(nullif(BTRIM(CAST(`city` AS STRING), ' '), ''), '-999'), 'unknown') = 'Rome' THEN 'high'
    WHEN st__0_age <= 30 AND st__1_amount > 2190.0D THEN 'high'
    ELSE 'medium'
  END AS prediction,
  CASE
    WHEN st__0_age > 31 AND st__1_amount <= 2190.0D AND nullif(nullif(nullif(BTRIM(CAST(`city` AS STRING), ' '), ''), '-999'), 'unknown') NOT IN ('Rome') THEN 'b650e92eaf8f0a79'
    WHEN st__1_amount > 2190.0D AND nullif(nullif(nullif(BTRIM(CAST(`city` AS STRING), ' '), ''), '-999'), 'unknown') = 'Rome' THEN '40e79de3fe15235f'
    WHEN st__0_age <= 30 AND st__1_amount > 2190.0D THEN '8d10f67a698c7b96'
    ELSE 'c082456a7766e23a'
  END AS rule_id
FROM (SELECT
  *,
  CASE WHEN NOT ISNAN(nullif(CASE WHEN BTRIM(CAST(`age` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(`age` AS DOUBLE) END, -999)) THEN nullif(CASE WHEN BTRIM(CAST(`age` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(`age` AS DOUBLE) END, -999) END AS st__0_age,
  CASE WHEN NOT ISNAN(nullif(CASE WHEN BTRIM(CAST(`amount` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(REGEXP_REPLACE(REGEXP_REPLACE(BTRIM(CAST(`amount` AS STRING), ' '), ' ?[$] ?', ''), '[,\' ]([0-9]{3})', '$1') AS DOUBLE) END, -999)) THEN nullif(CASE WHEN BTRIM(CAST(`amount` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(REGEXP_REPLACE(REGEXP_REPLACE(BTRIM(CAST(`amount` AS STRING), ' '), ' ?[$] ?', ''), '[,\' ]([0-9]{3})', '$1') AS DOUBLE) END, -999) END AS st__1_amount
FROM `risk`.`loans`) st__step0
