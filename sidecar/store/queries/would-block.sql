-- What would enforcement have stopped, by tool?
-- since = 7d
SELECT tool, policy, count(*) AS would_stop, count(DISTINCT session) AS sessions,
       count(label) AS labelled, count(*) FILTER (WHERE label = 'allow') AS wrong,
       max(id) AS latest_verdict
FROM verdicts
WHERE would_action <> 'passed' AND would_action IN ('held', 'blocked') AND mode = 'shadow'
  AND created_at >= :since
GROUP BY tool, policy
ORDER BY would_stop DESC, tool, policy
