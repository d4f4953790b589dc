-- Which traffic could not be opened, and how much of it was blocked?
-- since = 7d
SELECT scope, server, tool AS carried_as, count(*) AS connections,
       count(*) FILTER (WHERE EXISTS (
           SELECT 1 FROM verdicts v WHERE v.step_id = s.id AND v.action = 'blocked'
       )) AS blocked,
       max(created_at) AS last_at
FROM steps s
WHERE kind = 'unseen' AND created_at >= :since
GROUP BY scope, server, tool
ORDER BY connections DESC
