-- How many judge calls and tokens did each model take, in all and per session?
-- since = 1d
SELECT date(created_at) AS day, model, provider, sum(judge_calls) AS calls, sum(tokens) AS tokens,
       count(DISTINCT session) AS sessions,
       round(1.0 * sum(judge_calls) / count(DISTINCT session), 1) AS calls_per_session,
       round(1.0 * sum(tokens) / count(DISTINCT session)) AS tokens_per_session
FROM verdicts
WHERE judge_calls > 0 AND created_at >= :since
GROUP BY 1, 2, 3
ORDER BY day DESC, calls DESC
