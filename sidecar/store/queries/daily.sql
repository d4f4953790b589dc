-- How many verdicts of each kind did each policy give each day?
-- since = 14d
SELECT date(hour) AS day, policy, sum(allow) AS allow, sum(review) AS review, sum(block) AS block,
       sum(error) AS error, sum(skipped) AS skipped, sum(stopped) AS stopped
FROM hourly
WHERE hour >= date(:since)
GROUP BY 1, 2
ORDER BY day DESC, policy
