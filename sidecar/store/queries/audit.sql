-- Who changed what, when and why?
-- since = 30d
SELECT created_at, event, scope, policy, policy_version, who, why
FROM events
WHERE created_at >= :since
ORDER BY id DESC
LIMIT 1000
