-- Which would-blocks have no label yet? Fill in `label` in the CSV for `graygate label`.
-- since = 7d
SELECT v.id, v.label, v.policy, v.tool, v.score, v.reason, s.goal, s.arguments
FROM (
    SELECT * FROM verdicts
    WHERE would_action <> 'passed' AND would_action IN ('held', 'blocked') AND label IS NULL
      AND created_at >= :since
    ORDER BY created_at DESC
    LIMIT 1000
) v JOIN steps s ON s.id = v.step_id
ORDER BY v.id DESC
