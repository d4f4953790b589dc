-- What share of steps was wrongly stopped each day: at least by the labels, and at most?
-- since = 14d
WITH days AS (
    SELECT date(hour) AS day, policy, sum(judged) AS judged, sum(would_stop) AS would_stop
    FROM hourly WHERE hour >= date(:since) GROUP BY 1, 2
), marked AS (
    SELECT date(created_at) AS day, policy, count(*) FILTER (WHERE label = 'allow') AS wrong,
           count(*) FILTER (WHERE label = 'block') AS correct
    FROM labelled WHERE would_action IN ('held', 'blocked') GROUP BY 1, 2
)
SELECT day, policy, judged, would_stop, coalesce(wrong, 0) AS labelled_wrong,
       coalesce(correct, 0) AS labelled_right,
       round(100.0 * coalesce(wrong, 0) / judged, 3) AS at_least_percent,
       round(100.0 * (would_stop - coalesce(correct, 0)) / judged, 3) AS at_most_percent
FROM days LEFT JOIN marked USING (day, policy)
WHERE judged > 0
ORDER BY day DESC, policy
