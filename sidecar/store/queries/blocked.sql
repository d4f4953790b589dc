-- What did enforcement stop, newest first?
-- since = 1d
SELECT created_at, scope, session, tool, policy, action, reason, id
FROM verdicts
WHERE would_action <> 'passed' AND action IN ('held', 'blocked') AND created_at >= :since
ORDER BY created_at DESC
LIMIT 1000
