-- How long do the verdicts of each judged policy take?
-- since = 1d
WITH spread AS (
    SELECT policy, round(latency_ms) AS ms, count(*) AS verdicts FROM verdicts
    WHERE model IS NOT NULL AND latency_ms IS NOT NULL AND created_at >= :since
    GROUP BY 1, 2
), ranked AS (
    SELECT *, 1.0 * sum(verdicts) OVER (PARTITION BY policy ORDER BY ms)
              / sum(verdicts) OVER (PARTITION BY policy) AS share
    FROM spread
)
SELECT policy, sum(verdicts) AS verdicts, min(ms) FILTER (WHERE share >= 0.5) AS p50_ms,
       min(ms) FILTER (WHERE share >= 0.95) AS p95_ms, max(ms) AS max_ms
FROM ranked
GROUP BY policy
ORDER BY policy
