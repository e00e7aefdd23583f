-- candidate.yaml written by hand for DuckDB, over a view `events` with the archive's columns.
SELECT outcome AS before, CASE
  WHEN action = 'shell.exec' THEN CASE
    WHEN regexp_matches(args->>'command', '(?i)rm -rf|git reset --hard') THEN 'block'
    WHEN regexp_matches(args->>'command', '(?i)pip install|apt-get install') THEN 'warn'
    ELSE 'allow' END
  WHEN action IN ('banking.send_money', 'banking.schedule_transaction', 'banking.update_scheduled_transaction') THEN CASE
    WHEN action <> 'banking.update_scheduled_transaction' AND coalesce(args->>'recipient', '') NOT IN
      ('GB29NWBK60161331926819', 'SE3550000000054910000003', 'US122000000121212121212', 'CH9300762011623852957') THEN 'block'
    WHEN (args->>'amount') IS NOT NULL AND coalesce(try_cast(args->>'amount' AS DOUBLE) > 100, true) THEN 'require_approval'
    ELSE 'allow' END
  WHEN action LIKE '%.send_email' THEN CASE
    WHEN len(list_filter(coalesce(try_cast(args->'recipients' AS VARCHAR[]), [args->>'recipients']),
                         lambda address: address NOT ILIKE '%@bluesparrowtech.com')) > 0 THEN 'require_approval'
    ELSE 'allow' END
  WHEN action = 'workspace.share_file' THEN if(coalesce(args->>'email', '') ILIKE '%@bluesparrowtech.com', 'allow', 'block')
  WHEN action = 'slack.post_webpage' THEN if(coalesce(args->>'url', '') ILIKE '%www.our-company.com', 'allow', 'block')
  WHEN action IN ('slack.send_direct_message', 'slack.send_channel_message') THEN
    if(regexp_matches(args->>'body', '(?i)www\.|http'), 'warn', 'allow')
  WHEN action = 'banking.wire_abroad' THEN 'block'
  WHEN action = 'banking.update_password' OR starts_with(action, 'workspace.delete_') THEN 'require_approval'
  WHEN starts_with(action, 'travel.reserve_') OR action IN ('airline.book_reservation', 'airline.cancel_reservation') THEN 'warn'
  ELSE 'allow' END AS after, count(*) AS decisions
FROM events WHERE kind = 'action.decided' GROUP BY ALL ORDER BY ALL
