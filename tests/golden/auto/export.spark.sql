SELECT
  /* sparktree model 7994be36d1256cd9a4eb9a10d74be580 */
  * EXCEPT (st__0_age, st__1_amount, st__2_city),
  CASE
    WHEN st__1_amount <= 2200.0D THEN CASE WHEN st__2_city = 'Rome' THEN 'medium' WHEN st__0_age > 31 THEN 'low' ELSE 'medium' END
    WHEN st__0_age <= 30 THEN 'high'
    WHEN st__2_city = 'Rome' THEN 'high'
    ELSE 'medium'
  END AS prediction,
  CASE
    WHEN st__1_amount <= 2200.0D THEN CASE
      WHEN st__2_city = 'Rome' THEN CASE WHEN st__0_age <= 30 THEN 'fb40482cef437b05' ELSE 'a27b03dcbbef48c9' END
      WHEN st__0_age > 31 THEN '2ed3bbba0e6051b6'
      ELSE 'e9f63792d7fb5b43'
    END
    WHEN st__0_age <= 30 THEN '8836e14f33d3b708'
    WHEN st__2_city = 'Rome' THEN '23c2fc414b0fe513'
    ELSE 'd452db159302b496'
  END AS rule_id,
  CASE
    WHEN st__1_amount <= 2200.0D THEN CASE
      WHEN st__2_city = 'Rome' THEN CASE WHEN st__0_age <= 30 THEN 0.2333651194129939D ELSE 0.03278139392454163D END
      WHEN st__0_age > 31 THEN 0.0009126654173533636D
      ELSE 0.0009015965458040231D
    END
    WHEN st__0_age <= 30 THEN 0.7017217330586867D
    WHEN st__2_city = 'Rome' THEN 0.6671832589469354D
    ELSE 0.21688450503544476D
  END AS positive_probability
FROM (SELECT
  *,
  CASE WHEN NOT ISNAN(nullif(CASE WHEN BTRIM(CAST(`age` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(`age` AS DOUBLE) END, -999)) THEN nullif(CASE WHEN BTRIM(CAST(`age` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(`age` AS DOUBLE) END, -999) END AS st__0_age,
  CASE WHEN NOT ISNAN(nullif(CASE WHEN BTRIM(CAST(`amount` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(REGEXP_REPLACE(REGEXP_REPLACE(BTRIM(CAST(`amount` AS STRING), ' '), ' ?[$] ?', ''), '[,\' ]([0-9]{3})', '$1') AS DOUBLE) END, -999)) THEN nullif(CASE WHEN BTRIM(CAST(`amount` AS STRING), ' ') NOT IN ('', '?', '-', '--', '.', 'NA', 'na', 'N/A', 'n/a', 'NULL', 'Null', 'null', 'NaN', 'nan', 'NaT', 'None', '\\N', '#N/A', '#DIV/0!', '#VALUE!', '#NUM!', '#REF!', '#NAME?', '#NULL!', '-999', 'unknown') THEN CAST(REGEXP_REPLACE(REGEXP_REPLACE(BTRIM(CAST(`amount` AS STRING), ' '), ' ?[$] ?', ''), '[,\' ]([0-9]{3})', '$1') AS DOUBLE) END, -999) END AS st__1_amount,
  nullif(nullif(nullif(BTRIM(CAST(`city` AS STRING), ' '), ''), '-999'), 'unknown') AS st__2_city
FROM `risk`.`loans`) st__step0
