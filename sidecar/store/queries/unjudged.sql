-- What went unjudged, and why?
-- since = 1d
SELECT policy, verdict, substr(reason, 1, 120) AS reason, count(*) AS verdicts,
       max(created_at) AS last_at
FROM verdicts
WHERE verdict IN ('error', 'skipped', 'pending') AND created_at >= :since
GROUP BY 1, 2, 3
ORDER BY verdicts DESC
LIMIT 100
