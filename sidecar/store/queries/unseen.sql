-- Which traffic passed through without being opened?
-- since = 7d
SELECT scope, server, tool AS carried_as, count(*) AS connections, max(created_at) AS last_at
FROM steps
WHERE kind = 'unseen' AND created_at >= :since
GROUP BY scope, server, tool
ORDER BY connections DESC
