-- How are each judged policy's scores distributed?
-- since = 1d
SELECT policy, policy_version, abs(round(score * 10 - 0.499999)) / 10 AS score_from,
       count(*) AS verdicts, count(*) FILTER (WHERE label = 'allow') AS labelled_allow,
       count(*) FILTER (WHERE label = 'block') AS labelled_block
FROM verdicts
WHERE model IS NOT NULL AND score IS NOT NULL AND created_at >= :since
GROUP BY 1, 2, 3
ORDER BY 1, 2, 3
