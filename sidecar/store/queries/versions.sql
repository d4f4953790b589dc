-- Where do two versions of a policy treat the same steps differently, in the newest 10,000 findings?
-- since = 7d
WITH born AS (
    SELECT policy_version, min(first_loaded_at) AS at FROM policy_versions GROUP BY 1
), differing AS (
    SELECT a.policy, a.would_action AS a_action, b.would_action AS b_action,
           a.policy_version AS a_version, b.policy_version AS b_version, a.id AS example,
           coalesce(a.label, b.label) AS label
    FROM (
        SELECT id, step_id, policy, policy_version, would_action, label FROM verdicts
        WHERE would_action <> 'passed' AND created_at >= :since
        ORDER BY created_at DESC
        LIMIT 10000
    ) a CROSS JOIN verdicts b
    WHERE b.step_id = a.step_id AND b.policy || '' = a.policy AND b.would_action <> a.would_action
      AND (b.would_action = 'passed' OR a.id < b.id)
), ordered AS (
    SELECT d.*, coalesce(a.at < b.at, b.at IS NULL) AS a_first
    FROM differing d
    LEFT JOIN born a ON a.policy_version = d.a_version
    LEFT JOIN born b ON b.policy_version = d.b_version
)
SELECT policy,
       CASE WHEN a_first THEN a_version ELSE b_version END AS older,
       CASE WHEN a_first THEN b_version ELSE a_version END AS newer,
       CASE WHEN a_first THEN a_action ELSE b_action END AS older_does,
       CASE WHEN a_first THEN b_action ELSE a_action END AS newer_does,
       count(*) AS steps, count(*) FILTER (WHERE label = 'allow') AS labelled_allow,
       count(*) FILTER (WHERE label = 'block') AS labelled_block, max(example) AS example
FROM ordered
GROUP BY 1, 2, 3, 4, 5
ORDER BY 1, 2, 3, steps DESC
