-- Which sessions ran into the most stops?
-- since = 1d
SELECT scope, session, count(DISTINCT step_id) AS would_stop, count(DISTINCT policy) AS policies,
       min(created_at) AS first_at, max(created_at) AS last_at
FROM verdicts
WHERE would_action <> 'passed' AND would_action IN ('held', 'blocked') AND created_at >= :since
GROUP BY scope, session
ORDER BY would_stop DESC, last_at DESC
LIMIT 50
