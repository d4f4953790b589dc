-- What happened in one session, step by step?
-- session =
SELECT s.created_at, s.gate, s.tool, substr(coalesce(s.result, s.arguments), 1, 200) AS content,
       v.policy, v.verdict, v.action, v.would_action, v.reason, s.id AS step_id
FROM steps s LEFT JOIN (
    SELECT v.* FROM steps own CROSS JOIN verdicts v
    WHERE own.session = :session AND v.step_id = own.id AND v.verdict <> 'allow'
) v ON v.step_id = s.id
WHERE s.session = :session
ORDER BY s.id, v.policy
